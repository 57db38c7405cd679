"""Ends the processes that a job has started."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

import psutil

_GRACE_SECONDS = 3


def descendants(pid: int | None = None) -> set[psutil.Process]:
    """All descendants of the process ``pid``, by default of this process."""
    try:
        return set(psutil.Process(pid).children(recursive=True))
    except psutil.NoSuchProcess:
        return set()


def process_tree(pid: int) -> set[psutil.Process]:
    with suppress(psutil.NoSuchProcess):
        return descendants(pid) | {psutil.Process(pid)}
    return set()


def stop(processes: Iterable[psutil.Process]) -> None:
    listed = list(processes)
    for process in listed:
        with suppress(psutil.Error):
            process.terminate()
    for process in psutil.wait_procs(listed, timeout=_GRACE_SECONDS)[1]:
        with suppress(psutil.Error):
            process.kill()

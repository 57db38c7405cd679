"""The memory of the processes that tasks and actors start. Dask counts none of it."""

from __future__ import annotations

import threading
from collections.abc import Hashable
from contextlib import suppress

import psutil
from distributed import Worker
from tornado.ioloop import PeriodicCallback

from dask_ballast.monitor.system import read_proc

_SAMPLE_MILLISECONDS = 100


class Children:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self.now_bytes = 0
        # By the key of each running task that has had children.
        self.peak_bytes: dict[Hashable, int] = {}
        self._timer = PeriodicCallback(self._sample, _SAMPLE_MILLISECONDS)
        self._timer.start()

    def close(self) -> None:
        self._timer.stop()

    def _sample(self) -> None:
        total, running = 0, dict(self._worker.active_threads)
        for thread in threading.enumerate() if running else ():
            if thread.ident in running and (taken := sum(map(_tree_bytes, _started_by(thread.native_id)))):
                key = running[thread.ident]
                self.peak_bytes[key] = max(taken, self.peak_bytes.get(key, 0))
                total += taken
        self.now_bytes = total


def _started_by(thread: int | None) -> list[int]:
    with suppress(OSError):  # only Linux has this file
        return [int(pid) for pid in read_proc(f"task/{thread}/children").split()]
    return []


def _tree_bytes(pid: int) -> int:
    """The USS of the process and its descendants. RSS would count the pages that a fork shares with the worker."""
    with suppress(psutil.Error):
        child = psutil.Process(pid)
        return sum(process.memory_full_info().uss for process in (child, *child.children(recursive=True)))
    return 0

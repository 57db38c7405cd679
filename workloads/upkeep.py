"""Housekeeping that runs on workers: memory trimming, imports, and the state of injected faults.

It is a separate module so that workers need not import a workload to run it.
"""

from __future__ import annotations

import importlib
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import psutil
from distributed import Worker

from dask_ballast.mapping.guard.worker_memory import give_back
from dask_ballast.monitor.system import libc

# glibc's mallopt parameters, and the default and greatest values of M_MMAP_THRESHOLD.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _MMAP_BYTES, _MOST_MMAP_BYTES = -1, -3, 2**17, 2**25
# Injected faults by worker id: slowdown factors and pauses. Long tasks apply them while they run.
slowed: dict[str, float] = {}
paused: set[str] = set()
# A task that applies its own slowdown sets ``paced.itself``, so that the fault does not slow it twice.
paced = threading.local()


def import_all(modules: Iterable[str]) -> None:
    for module in modules:
        with suppress(ImportError):  # the job may need it only on the client
            importlib.import_module(module)


def trim() -> int:
    """Give freed memory back to the system, and return the RSS."""
    give_back()
    return int(psutil.Process().memory_info().rss)


@contextmanager
def freed_memory_reused(limit_bytes: int) -> Iterator[None]:
    """Let glibc keep freed memory within the ``with`` block.

    Dask configures glibc to return it at once, and the resulting page faults would take half of a superstep's time.
    """
    threshold, mallopt = os.environ.get("MALLOC_TRIM_THRESHOLD_", ""), libc("mallopt")
    if not (mallopt and threshold.isdigit()):
        yield
        return
    mallopt(_M_MMAP_THRESHOLD, largest := min(_MOST_MMAP_BYTES, limit_bytes // 128))
    mallopt(_M_TRIM_THRESHOLD, 4 * largest)
    try:
        yield
    finally:
        mallopt(_M_MMAP_THRESHOLD, _MMAP_BYTES)
        mallopt(_M_TRIM_THRESHOLD, int(threshold))
        libc("malloc_trim")(0)


def cancelled_tasks(dask_worker: Worker) -> int:
    """The number of cancelled tasks that still hold a thread."""
    return sum(task.state == "cancelled" for task in dask_worker.state.executing)

"""What runs on a worker between runs. It is kept apart so that workers import nothing else for it."""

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

# The parameters of glibc's mallopt, and the second's default and greatest values.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _MMAP_BYTES, _MOST_MMAP_BYTES = -1, -3, 2**17, 2**25
# Planned faults, by the worker's id, for the long tasks that must apply them while they run.
slowed: dict[str, float] = {}
paused: set[str] = set()
# Its ``itself`` is set by a task that has done so.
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
    """Dask has glibc return freed memory at once. Faulting it in again would be half of a superstep's time."""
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
    """Those that nobody wants any more, and that still hold a thread."""
    return sum(task.state == "cancelled" for task in dask_worker.state.executing)

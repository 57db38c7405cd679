"""What runs on a worker between runs. It is kept apart so that workers import nothing else for it."""

from __future__ import annotations

import ctypes
import gc
import importlib
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress

import psutil
from distributed import Worker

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
    gc.collect()
    if arrow := sys.modules.get("pyarrow"):
        arrow.default_memory_pool().release_unused()
    if release := getattr(ctypes.CDLL(None), "malloc_trim", None):
        release(0)
    return int(psutil.Process().memory_info().rss)


def cancelled_tasks(dask_worker: Worker) -> int:
    """Those that nobody wants any more, and that still hold a thread."""
    return sum(task.state == "cancelled" for task in dask_worker.state.executing)

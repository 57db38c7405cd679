"""A worker's memory as it is now, and the ways to get some back: the allocators' leftovers, garbage, and spilling."""

from __future__ import annotations

import gc
import sys
import time
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import dask.config
import psutil
from distributed import Worker
from distributed.system import MEMORY_LIMIT

from dask_ballast.mapping.guard.backstop import Backstop, why_not
from dask_ballast.mapping.memory import Thresholds
from dask_ballast.monitor.messages import WORKER_EVENT_TOPIC
from dask_ballast.monitor.peaks import process_meter
from dask_ballast.monitor.system import has_own_process, libc
from dask_ballast.monitor.task_probe import managed_bytes, send
from dask_ballast.store.enums import EventKind
from dask_ballast.store.units import size

# What a fresh worker takes, generously, for each module that it has imported.
_MODULE_BYTES = 64 * 2**10
# Results that fail to spill, before the disk is taken to be full.
_FAILURES = 3
_TRIM_SECONDS = 0.1


def give_back(collect: bool = True) -> None:
    """Return freed memory to the system."""
    if collect:
        gc.collect()
    # Parts of Arrow keep to the allocator that it started with, whichever is its default now.
    for name in ("default", "mimalloc", "jemalloc"):
        if pool := getattr(sys.modules.get("pyarrow"), f"{name}_memory_pool", None):
            with suppress(NotImplementedError):
                pool().release_unused()
    if trim := libc("malloc_trim"):
        trim(0)


class Room:
    def __init__(self, worker: Worker) -> None:
        self._worker, manager = worker, worker.memory_manager
        self.limit_bytes = manager.memory_limit or MEMORY_LIMIT
        self.own_process = has_own_process()
        terminate = dask.config.get("distributed.worker.memory.terminate")
        enforced = bool(worker.nanny and manager.memory_limit and terminate)
        self.unguarded = why_not() if self.own_process else "it shares its process"
        spills = hasattr(worker.data, "fast") and hasattr(worker.data, "evict")
        terminate, usual = terminate or 1.0, Thresholds()
        pause = min(manager.memory_pause_fraction or 1.0, terminate * max(0.9, usual.pause / usual.terminate))
        spill = min(manager.memory_spill_fraction or pause, pause)
        target = min(manager.memory_target_fraction or spill, spill)
        self.thresholds = Thresholds(target, spill, pause, terminate, spills, enforced and bool(self.unguarded))
        # Where nothing in Dask enforces the limit, only the host or its control group can kill the worker.
        self.ceiling_bytes = (
            self.thresholds.ceiling_bytes(self.limit_bytes) if enforced else usual.ceiling_bytes(MEMORY_LIMIT)
        )
        self.pause_bytes = int(pause * self.limit_bytes)
        # Between the two, and no more than by Dask's defaults.
        self.margin_bytes = min(self.ceiling_bytes - self.pause_bytes, self.limit_bytes // 7)
        self.backstop = None if self.unguarded else Backstop(self.ceiling_bytes, worker.state.nthreads)
        self._trimmed_at = 0.0
        self.rss_bytes = process_meter().rss_bytes

    def tell(self, kind: EventKind, key: object, detail: str, **facts: Any) -> None:
        task = None if key is None else str(key)
        send(self._worker, WORKER_EVENT_TOPIC, {"kind": kind.value, "task": task, "detail": detail, "facts": facts})

    def unlimited(self) -> AbstractContextManager[None]:
        return self.backstop.lifted() if self.backstop else nullcontext()

    def allow(self, count: int) -> None:
        if self.backstop:
            self.backstop.allow(count)

    def results_bytes(self) -> int:
        return managed_bytes(self._worker)

    def on_disk(self, key: object) -> bool:
        data: Any = self._worker.data
        return self.thresholds.spills and key not in data.fast and key in data

    def leaked_bytes(self) -> int:
        """What a restart would give back, as seen while no task runs."""
        memory = psutil.Process().memory_info()
        private = memory.rss - getattr(memory, "shared", 0)
        return int(max(0, private - self.results_bytes() - _MODULE_BYTES * len(sys.modules)))

    def shrink_to(self, most_bytes: float, in_use: Collection[Any], key: object = None) -> bool:
        """Trim, then spill, until the process is that small. Says whether it is."""
        if self.rss_bytes() > most_bytes and time.monotonic() > self._trimmed_at + _TRIM_SECONDS:
            give_back(collect=False)
            self._trimmed_at = time.monotonic()
        began, spilled = time.monotonic(), 0
        while self.rss_bytes() > most_bytes and (weight := self.spill_one(in_use)) >= 0:
            spilled += weight
        if spilled >= 2**20:
            seconds = time.monotonic() - began
            self.tell(
                EventKind.EARLY_SPILL, key, f"spilled {size(spilled)} to make room", bytes=spilled, seconds=seconds
            )
        return self.rss_bytes() <= most_bytes

    def spill_one(self, in_use: Collection[Any], evict: Callable[[], int] | None = None) -> int:
        """The size of the result that went, or -1. One that a task uses would stay in memory all the same."""
        data: Any = self._worker.data
        if not self.thresholds.spills:
            return -1
        used = [data.fast[key] is None for key in in_use if key in data.fast]  # reading puts them last in line
        for _ in range(min(_FAILURES, len(data.fast) - len(used))):
            if (weight := (evict or type(data).evict.__get__(data))()) >= 0:
                return int(weight)
            data.fast.get(next(iter(data.fast.order)))
        return -1

"""Measures a worker's memory for its guard, and reduces it by trimming, garbage collection and spilling."""

from __future__ import annotations

import gc
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import dask.config
from distributed import Worker

from dask_ballast.mapping.guard import policy
from dask_ballast.mapping.guard.eviction import Eviction
from dask_ballast.mapping.memory import Thresholds
from dask_ballast.monitor.memory.cgroups import groups, host_memory_bytes
from dask_ballast.monitor.memory.overflow import process_overflow
from dask_ballast.monitor.memory.peaks import process_meter
from dask_ballast.monitor.messages import WORKER_EVENT_TOPIC
from dask_ballast.monitor.system import has_own_process, libc
from dask_ballast.monitor.tasks.task_probe import managed_bytes, send
from dask_ballast.store.enums import EventKind
from dask_ballast.store.units import size

# A generous estimate of the memory of one imported module, which a restart would not free.
_MODULE_BYTES = 96 * 2**10
_TRIM_SECONDS = 0.1


def give_back(collect: bool = True) -> None:
    """Return freed memory to the system."""
    if collect:
        gc.collect()
    # Parts of Arrow keep using its initial allocator after the default has changed, so trim all of them.
    for name in ("default", "mimalloc", "jemalloc"):
        if pool := getattr(sys.modules.get("pyarrow"), f"{name}_memory_pool", None):
            with suppress(NotImplementedError):
                pool().release_unused()
    if trim := libc("malloc_trim"):
        trim(0)


class WorkerMemory:
    def __init__(self, worker: Worker, overflow_limit_bytes: int | None, eviction: Eviction) -> None:
        """Enables overflow for the process, if possible. ``overflow_limit_bytes=None`` means the default limit."""
        self._worker, self.eviction, manager = worker, eviction, worker.memory_manager
        self.limit_bytes = manager.memory_limit or host_memory_bytes()
        self.own_process = has_own_process()
        terminate = dask.config.get("distributed.worker.memory.terminate")
        enforced = bool(worker.nanny and manager.memory_limit and terminate)
        spills = hasattr(worker.data, "fast") and hasattr(worker.data, "evict")
        terminate, defaults = terminate or 1.0, Thresholds()
        pause = min(manager.memory_pause_fraction or 1.0, terminate * max(0.9, defaults.pause / defaults.terminate))
        spill = min(manager.memory_spill_fraction or pause, pause)
        target = min(manager.memory_target_fraction or spill, spill)
        self.thresholds = Thresholds(target, spill, pause, terminate, spills, enforced)
        self.ceiling_bytes = self.thresholds.ceiling_bytes(self.limit_bytes)
        self.pause_bytes = int(pause * self.limit_bytes)
        self.process_bytes = process_meter().total_bytes
        self._trimmed_at = 0.0
        if overflow_limit_bytes is None:
            overflow_limit_bytes = policy.DEFAULT_OVERFLOW_LIMITS * self.limit_bytes
        self.why_no_overflow = self._attach(overflow_limit_bytes)
        if not self.why_no_overflow:
            self.thresholds = self.thresholds._replace(fragile=False, overflow_bytes=overflow_limit_bytes)

    def _attach(self, overflow_limit_bytes: int) -> str | None:
        if not self.own_process:
            return "it shares its process"
        if not overflow_limit_bytes:
            return "ballast.overflow-limit is 0"
        # The cgroup also holds the nanny, and perhaps the scheduler. It may be full only briefly, so assume that at
        # least half the limit is available.
        left = [group.limit_bytes - group.anonymous_bytes + self.process_bytes() for group in groups()]
        limit = max(min([self.limit_bytes, *left]), min(self.limit_bytes, host_memory_bytes()) // 2)
        budget = min(policy.budget_bytes(limit, self.thresholds), self.ceiling_bytes)
        return process_overflow().attach(self._worker.local_directory, budget, self.ceiling_bytes, overflow_limit_bytes)

    @property
    def can_overflow(self) -> bool:
        return not (self.why_no_overflow or process_overflow().exhausted)

    def log_event(self, kind: EventKind, key: object, detail: str, **facts: Any) -> None:
        task = None if key is None else str(key)
        send(self._worker, WORKER_EVENT_TOPIC, {"kind": kind.value, "task": task, "detail": detail, "facts": facts})

    def results_bytes(self) -> int:
        return managed_bytes(self._worker)

    def __contains__(self, key: object) -> bool:
        """Whether that result is spilled."""
        data: Any = self._worker.data
        return self.thresholds.spills and key not in data.fast and key in data

    def leaked_bytes(self) -> int:
        """The memory that a restart would free. Only valid while no task runs."""
        return max(0, self.process_bytes() - self.results_bytes() - _MODULE_BYTES * len(sys.modules))

    def shrink_to(self, most_bytes: float, keep: Collection[Any], key: object = None) -> bool:
        """Trim, then spill, until the process is at most ``most_bytes``. Returns whether that succeeded."""
        if self.process_bytes() > most_bytes and time.monotonic() > self._trimmed_at + _TRIM_SECONDS:
            give_back(collect=False)
            self._trimmed_at = time.monotonic()
        began, spilled = time.monotonic(), 0
        data: Any = self._worker.data
        with self.eviction.keeping(keep):
            while self.thresholds.spills and self.process_bytes() > most_bytes and (weight := data.evict()) >= 0:
                spilled += weight
        if spilled >= 2**20:
            seconds = time.monotonic() - began
            self.log_event(
                EventKind.EARLY_SPILL, key, f"spilled {size(spilled)} to make room", bytes=spilled, seconds=seconds
            )
        return self.process_bytes() <= most_bytes

"""Measures every task attempt on a worker."""

from __future__ import annotations

import itertools
import logging
import os
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from weakref import WeakSet

from distributed import Worker, WorkerPlugin
from distributed.worker_state_machine import ExecuteSuccessEvent, RescheduleEvent

from dask_ballast.monitor.bounded import keep_newest
from dask_ballast.monitor.children import Children
from dask_ballast.monitor.cpu import CpuMeter
from dask_ballast.monitor.devices import device_bytes, goes_to_device
from dask_ballast.monitor.marks import MarkFile, marks_path
from dask_ballast.monitor.memory.overflow import process_overflow
from dask_ballast.monitor.memory.peaks import Span, process_meter
from dask_ballast.monitor.messages import (
    ATTEMPT_TOPIC,
    DEVICE_METRIC,
    METADATA_KEY,
    OVERFLOW_METRIC,
    WORKER_EVENT_TOPIC,
    Attempt,
    Mark,
    Spot,
)
from dask_ballast.monitor.patches import Patches
from dask_ballast.monitor.rises import Rises
from dask_ballast.monitor.stacks import protect_profilers
from dask_ballast.monitor.system import is_linux
from dask_ballast.monitor.threads import ThreadTimes
from dask_ballast.store.enums import EventKind, TaskStatus

logger = logging.getLogger(__name__)

_WORTH_DIVIDING_BYTES = 16 * 2**20


@dataclass(slots=True)
class _Company:
    prefix: str
    any: bool
    # The most tasks of its prefix that ran at once, itself included.
    most_alike: int = 1


# Of the tasks that run in this process.
_companies: dict[Span, _Company] = {}


def clock_offset(worker: Worker) -> float:
    """Seconds to add to this host's clock to get the scheduler's."""
    # Dask's estimate jitters with load. Clocks that nearly agree are better than the estimate.
    return float(worker.scheduler_delay) if abs(worker.scheduler_delay) > 0.5 else 0.0


def managed_bytes(worker: Worker) -> int:
    """The size of the results that the worker holds in memory."""
    if spilled := getattr(worker.data, "spilled_total", None):
        return max(0, worker.state.nbytes - int(spilled.memory))
    # Another buffer than Dask's own, such as dask-cuda's, has host memory as its fast part.
    weight = getattr(getattr(worker.data, "fast", None), "total_weight", None)
    return max(0, worker.state.nbytes - device_bytes(worker)) if weight is None else int(weight)


def send(worker: Worker, topic: str, message: object) -> None:
    worker.batched_send({"op": "log-event", "topic": topic, "msg": {"body": message}})


class TaskProbe(WorkerPlugin):
    name = "ballast-tasks"

    def setup(self, worker: Worker) -> None:
        self._worker = worker
        self._meter = process_meter()
        self._cpu = CpuMeter()
        self.children = Children(worker)
        self._offset = clock_offset(worker)
        self._serials = itertools.count(time.time_ns() // 1000)
        # Memory besides results: the least ever, and what it was before the tasks that now overlap.
        self._idle_bytes = self._resting_bytes = sys.maxsize
        self._transfers_until = time.time() + worker.scheduler_delay
        self._fetched: WeakSet[Any] = WeakSet()
        self._marks = _mark_file(worker)
        self._slots: dict[Any, int | None] = {}
        self._actor_bytes: dict[str, int] = {}
        self._patches = Patches()
        protect_profilers(self._patches)
        self._rises = Rises(worker, self._rose)
        self._times = ThreadTimes(worker) if worker.state.nthreads > 1 and is_linux() else None
        self._spans: dict[Any, Span] = {}
        self._patches.wrap(worker, "execute", self._measured)
        self._patches.attribute(worker.monitor, "get_process_memory", self._meter.rss_bytes)
        self._patches.item(worker.metrics, OVERFLOW_METRIC, lambda _: self._meter.sizes()[1])
        if hasattr(worker.data, "device"):
            self._patches.item(worker.metrics, DEVICE_METRIC, device_bytes)

    def teardown(self, worker: Worker) -> None:
        self._patches.undo()
        self._cpu.close()
        self._rises.close()
        self.children.close()
        if self._marks:
            self._marks.remove()
            self._marks = None

    def overflowing(self) -> Iterator[tuple[Any, int, list[tuple[Any, ...]]]]:
        """The running tasks that have memory on disk: the key, how much so far, and the hungriest spot."""
        overflow = self._meter.sizes()[1] if process_overflow().in_use else 0
        for key, span in self._spans.items() if overflow else ():
            spots = trace.spots() if (trace := self._rises.traces.get(key)) else []
            own = sum(spot.rise_bytes for spot in spots) if _companies[span].any else overflow
            yield key, min(own, overflow - span.overflow_before_bytes), list(map(tuple, spots[:1]))

    def _rose(self, key: Any, spot: Spot) -> None:
        if (marks := self._marks) and (slot := self._slots.get(key)) is not None:
            marks.note(slot, spot)
        elif self._rises.is_actor(key) and spot.rise_bytes > 1.1 * self._actor_bytes.get(key, _WORTH_DIVIDING_BYTES):
            self._actor_bytes[key] = spot.rise_bytes
            keep_newest(self._actor_bytes)
            facts = {"rise_bytes": spot.rise_bytes, "at": spot.at, "guessed": not spot.sure}
            event = {"kind": EventKind.ACTOR_GREW, "task": key, "facts": facts}
            self._worker.loop.add_callback(send, self._worker, WORKER_EVENT_TOPIC, event)

    async def _measured(self, execute: Any, key: Any, *, stimulus_id: str) -> Any:
        worker = self._worker
        task = worker.state.tasks[key]
        input_bytes, unspilled_bytes, fetched_bytes, transfer_seconds = self._inputs(task)
        span = self._spans[key] = self._meter.open()
        kernel_before = os.times().system
        company = _join(span, task.prefix)
        before = span.total_before_bytes
        unmanaged = max(0, before - managed_bytes(worker))
        self._idle_bytes = min(self._idle_bytes, unmanaged)
        self._resting_bytes = resting = min(self._resting_bytes, unmanaged) if company.any else unmanaged
        arrow_before, modules = _arrow_allocated_bytes(), len(sys.modules)
        times_before = self._times.before(before) if self._times else {}
        began = time.time() + self._offset
        other = max(0, before - self._idle_bytes - input_bytes + unspilled_bytes)
        marks = self._marks
        slot = self._slots[key] = marks.put(Mark(str(key), began, before, input_bytes, other)) if marks else None
        try:
            event = await execute(key, stimulus_id=stimulus_id)
        except SystemExit:
            slot = None  # the task is ending its process, so its mark stays
            raise
        finally:
            self._slots.pop(key, None)
            trace = self._rises.traces.pop(key, None)
            if marks:
                marks.erase(slot)
            after = self._meter.close(span)
            del _companies[span], self._spans[key]

        succeeded = isinstance(event, ExecuteSuccessEvent)
        output_bytes = event.nbytes if isinstance(event, ExecuteSuccessEvent) else None
        peak = span.peak_total_bytes - before
        arrow_bytes = max(0, _arrow_allocated_bytes() - arrow_before)  # the user may switch its pool
        # Arrow's allocator keeps freed pages, so a task can reuse them without raising the RSS.
        hidden = min(unmanaged - self._idle_bytes, arrow_bytes)
        foreign = trace.foreign_bytes if trace else 0
        need = max(0, peak - unspilled_bytes - foreign) + hidden
        if self._times:
            self._times.finished(task)
            if company.any and peak > _WORTH_DIVIDING_BYTES:
                share, count = self._times.share(task, time.time() + self._offset - began, times_before, after)
                # Where alike tasks follow one another, each reuses what the last freed, and the rise is its own.
                rise = need - hidden
                each = (rise + unmanaged - resting) / company.most_alike
                need = int(share * max(rise / count, min(rise, each))) + hidden
        child_bytes = self.children.peak_bytes.pop(key, 0)
        ran_seconds = (getattr(event, "stop", None) or 0.0) - (getattr(event, "start", None) or 0.0)
        cpu_seconds, blocked_seconds = self._cpu.spent(worker.threads.get(key), ran_seconds)
        if trace and cpu_seconds is not None and blocked_seconds:
            helped = min(blocked_seconds, trace.library_seconds)
            cpu_seconds, blocked_seconds = cpu_seconds + helped, blocked_seconds - helped
        failure = TaskStatus.RESCHEDULED if isinstance(event, RescheduleEvent) else TaskStatus.ERROR
        spots = trace.spots() if trace else []
        taken = need + unspilled_bytes
        overflow, overflow_seconds = min(span.peak_overflow_bytes - span.overflow_before_bytes, taken), 0.0
        if overflow:
            # The kernel's time for the process, by this task's share of the pages that were on disk.
            overflow_seconds = (os.times().system - kernel_before) * overflow / max(peak, taken)
            overflow_seconds = min(ran_seconds, overflow_seconds + (trace.disk_seconds if trace else 0.0))
        attempt = Attempt(
            serial=next(self._serials),
            status=TaskStatus.OK if succeeded else failure,
            start=began,
            stop=time.time() + self._offset,
            input_bytes=input_bytes,
            output_bytes=output_bytes,
            peak_bytes=peak,
            peak_shared=company.any or bool(trace and trace.foreign_bytes),
            peak_rss_bytes=span.peak_rss_bytes,
            need_bytes=need + child_bytes,
            transfer_seconds=transfer_seconds,
            unmanaged_bytes=max(self._idle_bytes, after - managed_bytes(worker) - (output_bytes or 0)),
            cpu_seconds=cpu_seconds,
            blocked_seconds=blocked_seconds,
            child_bytes=child_bytes,
            fetched_bytes=fetched_bytes,
            spots=tuple(map(tuple, spots)),
            sampled=self._meter.sampled,
            imported=len(sys.modules) > modules,
            arrow_bytes=arrow_bytes,
            overflow_bytes=overflow,
            overflow_seconds=overflow_seconds,
            on_device=succeeded and goes_to_device(worker, event.value),
        )
        if succeeded and task.state in ("executing", "long-running"):
            # Rides on Dask's own message, so it costs no second one and arrives before the dependents run.
            task.metadata[METADATA_KEY] = tuple(attempt)
        else:
            send(worker, ATTEMPT_TOPIC, (key, tuple(attempt)))
        return event

    def _inputs(self, task: Any) -> tuple[int, int, int, float]:
        """Bytes of input, those of them on disk, and the bytes and time of fetching that are not yet counted."""
        on_disk = getattr(self._worker.data, "slow", ())
        total = spilled = fetched = 0
        fetches = []
        for dependency in task.dependencies:
            size = dependency.nbytes or 0
            total += size
            if on_disk and dependency.key in on_disk:
                spilled += size
            own = [(s["start"], s["stop"]) for s in dependency.startstops if s["action"] == "transfer"]
            if own and dependency not in self._fetched:
                self._fetched.add(dependency)
                fetched += size
                fetches += own
        seconds = 0.0
        for start, stop in sorted(fetches):
            seconds += max(0.0, stop - max(start, self._transfers_until))
            self._transfers_until = max(self._transfers_until, stop)
        return total, spilled, fetched, seconds


def _mark_file(worker: Worker) -> MarkFile | None:
    # The nanny deletes the worker's own folder before anyone can look into it.
    scratch = Path(worker.local_directory).parent
    try:
        return MarkFile(marks_path(scratch, worker.address)) if worker.nanny else None
    except OSError as error:
        logger.warning("%s: %s, so a death of this worker will not name its task", scratch, error.strerror)
        return None


def _join(span: Span, prefix: str) -> _Company:
    _companies[span] = own = _Company(prefix, bool(_companies))
    if own.any:
        alike = sum(other.prefix == prefix for other in _companies.values())
        for other in _companies.values():
            other.any = True
            if other.prefix == prefix:
                other.most_alike = max(other.most_alike, alike)
    return own


def _arrow_allocated_bytes() -> int:
    """All that Arrow has ever allocated in this process. Arrow is never imported for this."""
    pool = getattr(sys.modules.get("pyarrow"), "default_memory_pool", None)
    total = getattr(pool(), "total_bytes_allocated", None) if pool else None  # older versions lack it
    return int(total()) if total else 0

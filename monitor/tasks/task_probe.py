"""Measures every task attempt on a worker."""

from __future__ import annotations

import itertools
import logging
import os
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from distributed import Worker, WorkerPlugin
from distributed.worker_state_machine import ExecuteSuccessEvent, RescheduleEvent

from dask_ballast.monitor.bounded import keep_newest
from dask_ballast.monitor.deaths.marks import MarkFile, marks_path
from dask_ballast.monitor.lines.functions import code_of
from dask_ballast.monitor.lines.stacks import protect_profilers
from dask_ballast.monitor.memory.children import Children
from dask_ballast.monitor.memory.devices import device_bytes, goes_to_device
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
from dask_ballast.monitor.network.fetches import Fetches
from dask_ballast.monitor.patches import Patches
from dask_ballast.monitor.tasks.cpu import CpuMeter
from dask_ballast.monitor.tasks.trace import Trace
from dask_ballast.monitor.tasks.tracer import Tracer
from dask_ballast.store.enums import EventKind, TaskStatus

logger = logging.getLogger(__name__)

# Less than this, of an actor's growth or of a shared peak that nothing has counted, is noise.
_NOTABLE_BYTES, _NOTABLE_SHARE = 16 * 2**20, 0.1
# A kind whose tasks stay below both is not sampled, until one of them runs longer.
_LIGHT_SECONDS, _LIGHT_BYTES = 0.05, 32 * 2**20
# For each task that runs in this process, the most that have run at once since it began.
_most_concurrent: dict[Span, int] = {}


def clock_offset(worker: Worker) -> float:
    """Seconds to add to this host's clock to get the scheduler's."""
    # Dask's estimate errs by up to half of the last heartbeat's round trip, whose weight in ``latency`` is 1/20.
    # Clocks that nearly agree are better than the estimate.
    return float(worker.scheduler_delay) if abs(worker.scheduler_delay) > 0.5 + 10 * worker.latency else 0.0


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
        self._loop_thread = threading.get_ident()
        self.children = Children(worker)
        self._offset = clock_offset(worker)
        self._serials = itertools.count(time.time_ns() // 1000)
        # The smallest unmanaged memory seen on this worker.
        self._idle_bytes = sys.maxsize
        self._marks = _mark_file(worker)
        self._slots: dict[Any, int | None] = {}
        self._light_kinds: dict[Any, bool] = {}
        self._actor_bytes: dict[str, int] = {}
        self._patches = Patches()
        protect_profilers(self._patches)
        self._tracer = Tracer(worker, self._on_rise)
        self._fetches = Fetches(worker, self._patches)
        self._spans: dict[Any, Span] = {}
        self._patches.wrap(worker, "execute", self._execute)
        self._patches.attribute(worker.monitor, "get_process_memory", self._meter.rss_bytes)
        self._patches.item(worker.metrics, OVERFLOW_METRIC, lambda _: self._meter.sizes()[1])
        if hasattr(worker.data, "device"):
            self._patches.item(worker.metrics, DEVICE_METRIC, device_bytes)

    def teardown(self, worker: Worker) -> None:
        self._patches.undo()
        self._cpu.close()
        self._tracer.close()
        self.children.close()
        if self._marks:
            self._marks.remove()
            self._marks = None

    def overflowing(self) -> Iterator[tuple[Any, int, list[tuple[Any, ...]]]]:
        """For each running task while memory overflows: its key, its overflow so far, and its largest spot."""
        overflow = self._meter.sizes()[1] if process_overflow().in_use else 0
        for key, span in self._spans.items() if overflow else ():
            spot = trace.blamed_spot() if (trace := self._tracer.traces.get(key)) else None
            own = overflow if _most_concurrent[span] == 1 else spot.rise_bytes if spot else 0
            yield key, min(own, overflow - span.overflow_before_bytes), [tuple(spot)] if spot else []

    def _on_rise(self, key: Any, spot: Spot) -> None:
        if (marks := self._marks) and (slot := self._slots.get(key)) is not None:
            marks.note(slot, spot)
        elif key not in self._slots and spot.rise_bytes > 1.1 * self._actor_bytes.get(key, _NOTABLE_BYTES):
            self._actor_bytes[key] = spot.rise_bytes
            keep_newest(self._actor_bytes)
            facts = {"rise_bytes": spot.rise_bytes, "at": spot.at, "guessed": not spot.sure}
            event = {"kind": EventKind.ACTOR_GREW, "task": key, "facts": facts}
            self._worker.loop.add_callback(send, self._worker, WORKER_EVENT_TOPIC, event)

    async def _execute(self, execute: Any, key: Any, *, stimulus_id: str) -> Any:
        worker = self._worker
        task = worker.state.tasks[key]
        input_bytes, unspilled_bytes = self._input_bytes(task)
        fetched_bytes, transfer_seconds = self._fetches.charge(task)
        span = self._spans[key] = self._meter.open()
        kernel_before = os.times().system
        _count_concurrent(span)
        before = span.total_before_bytes
        self._idle_bytes = min(self._idle_bytes, max(0, before - managed_bytes(worker)))
        arrow_before, modules = _arrow_allocated_bytes(), len(sys.modules)
        tracer = self._tracer
        kind = task.prefix, code_of(key, task.run_spec)
        trace = tracer.traces[key] = Trace(key, task.run_spec, self._light_kinds.get(kind, False))
        ended_before, loop_before = tracer.ended_bytes, tracer.event_loop_bytes
        began = time.time() + self._offset
        other = max(0, before - self._idle_bytes - input_bytes + unspilled_bytes)
        marks = self._marks
        slot = self._slots[key] = marks.put(Mark(str(key), began, before, input_bytes, other)) if marks else None
        if marks and slot is not None:
            trace.largest_block = marks.largest_block(slot)
        try:
            event = await execute(key, stimulus_id=stimulus_id)
        except SystemExit:
            slot = None  # the task is ending its process, so its mark stays
            raise
        finally:
            self._slots.pop(key, None)
            del tracer.traces[key]
            if marks:
                marks.erase(slot)
            after = self._meter.close(span)
            del self._spans[key]
            concurrent = _most_concurrent.pop(span)

        succeeded = isinstance(event, ExecuteSuccessEvent)
        output_bytes = event.nbytes if isinstance(event, ExecuteSuccessEvent) else None
        peak = span.peak_total_bytes - before
        arrow_bytes = max(0, _arrow_allocated_bytes() - arrow_before)  # the user may switch its pool
        # An async task runs on the event loop, so there its allocations are its own.
        on_loop = tracer.event_loop_bytes - loop_before if worker.threads.get(key) != self._loop_thread else 0
        counted = tracer.ended_bytes - ended_before + tracer.running_bytes + max(on_loop, unspilled_bytes)
        own = min(trace.peak_bytes, span.peak_total_bytes)
        # Memory from allocators that are not hooked, such as jemalloc, is known only for the whole process.
        uncounted = max(0, peak - counted)
        uncounted *= concurrent == 1 or uncounted > max(_NOTABLE_BYTES, _NOTABLE_SHARE * peak)
        need = own + uncounted // concurrent
        beside_actor = bool(worker.state.actors) and counted - own - unspilled_bytes > _NOTABLE_BYTES
        child_bytes = self.children.peak_bytes.pop(key, 0)
        ran_seconds = (getattr(event, "stop", None) or 0.0) - (getattr(event, "start", None) or 0.0)
        self._light_kinds[kind] = ran_seconds < _LIGHT_SECONDS and need < _LIGHT_BYTES
        keep_newest(self._light_kinds)
        cpu_seconds, blocked_seconds = self._cpu.spent(worker.threads.get(key), ran_seconds)
        if cpu_seconds is None and trace.thread_seconds is not None:  # its thread has ended, as one that seceded does
            cpu_seconds, blocked_seconds = trace.thread_seconds, max(0.0, ran_seconds - trace.thread_seconds)
        if cpu_seconds is not None and blocked_seconds:
            library_seconds = min(blocked_seconds, trace.library_seconds)
            cpu_seconds, blocked_seconds = cpu_seconds + library_seconds, blocked_seconds - library_seconds
        failure = TaskStatus.RESCHEDULED if isinstance(event, RescheduleEvent) else TaskStatus.ERROR
        taken = need + unspilled_bytes
        overflow, overflow_seconds = min(span.peak_overflow_bytes - span.overflow_before_bytes, taken), 0.0
        if overflow:
            # The kernel's time for the process, by this task's share of the pages that were on disk.
            overflow_seconds = (os.times().system - kernel_before) * overflow / max(peak, taken)
            overflow_seconds = min(ran_seconds, overflow_seconds + trace.disk_seconds)
        attempt = Attempt(
            serial=next(self._serials),
            status=TaskStatus.OK if succeeded else failure,
            start=began,
            stop=time.time() + self._offset,
            input_bytes=input_bytes,
            output_bytes=output_bytes,
            peak_bytes=peak,
            peak_shared=concurrent > 1 or beside_actor,
            peak_rss_bytes=span.peak_rss_bytes,
            need_bytes=need + child_bytes,
            transfer_seconds=transfer_seconds,
            unmanaged_bytes=max(self._idle_bytes, after - managed_bytes(worker) - (output_bytes or 0)),
            cpu_seconds=cpu_seconds,
            blocked_seconds=blocked_seconds,
            child_bytes=child_bytes,
            fetched_bytes=fetched_bytes,
            spots=tuple(map(tuple, trace.spots(need))),
            sampled=self._meter.sampled,
            imported=len(sys.modules) > modules,
            arrow_bytes=arrow_bytes,
            overflow_bytes=overflow,
            overflow_seconds=overflow_seconds,
            on_device=succeeded and goes_to_device(worker, event.value),
            need_estimated=concurrent > 1 and uncounted + trace.assigned_bytes > _NOTABLE_SHARE * need + 2**20,
        )
        if succeeded and task.state in ("executing", "long-running"):
            # Sent in Dask's task-finished message, which saves a message and arrives before the dependents run.
            task.metadata[METADATA_KEY] = tuple(attempt)
        else:
            send(worker, ATTEMPT_TOPIC, (key, tuple(attempt)))
        return event

    def _input_bytes(self, task: Any) -> tuple[int, int]:
        """The size of all the task's inputs, and of those that are spilled."""
        on_disk = getattr(self._worker.data, "slow", ())
        spilled = sum([dep.nbytes or 0 for dep in task.dependencies if dep.key in on_disk]) if on_disk else 0
        return sum([dep.nbytes or 0 for dep in task.dependencies]), spilled


def _mark_file(worker: Worker) -> MarkFile | None:
    # The nanny deletes the worker's own folder before anyone can look into it.
    scratch = Path(worker.local_directory).parent
    try:
        return MarkFile(marks_path(scratch, worker.address)) if worker.nanny else None
    except OSError as error:
        logger.warning("%s: %s, so a death of this worker will not name its task", scratch, error.strerror)
        return None


def _count_concurrent(span: Span) -> None:
    _most_concurrent[span] = 1
    for other, most in _most_concurrent.items():
        _most_concurrent[other] = max(most, len(_most_concurrent))


def _arrow_allocated_bytes() -> int:
    """All that Arrow has ever allocated in this process. Arrow is never imported for this."""
    pool = getattr(sys.modules.get("pyarrow"), "default_memory_pool", None)
    total = getattr(pool(), "total_bytes_allocated", None) if pool else None  # older versions lack it
    return int(total()) if total else 0

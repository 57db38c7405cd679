"""The worker plugin that keeps tasks from killing their worker.

It feeds the worker's events to ``machine.Admission``, carries out the resulting instructions, and enables overflow to
disk for whatever still does not fit.
"""

from __future__ import annotations

import asyncio
import time
from contextlib import suppress
from typing import Any

from distributed import Worker, WorkerPlugin
from distributed.core import Status
from distributed.worker_state_machine import RescheduleEvent
from tornado.ioloop import PeriodicCallback

from dask_ballast.mapping.core.learning import Observation
from dask_ballast.mapping.guard import machine, policy
from dask_ballast.mapping.guard.cpu_activity import CpuActivity
from dask_ballast.mapping.guard.eviction import Eviction
from dask_ballast.mapping.guard.spilling import Spilling
from dask_ballast.mapping.guard.transfers import Transfers
from dask_ballast.mapping.guard.worker_memory import WorkerMemory, give_back
from dask_ballast.monitor.lines.functions import code_of
from dask_ballast.monitor.memory.devices import on_device
from dask_ballast.monitor.memory.overflow import is_networked, process_overflow
from dask_ballast.monitor.messages import (
    CPU_ACTIVITY_METRIC,
    HELD_METRIC,
    METADATA_KEY,
    NEED_ANNOTATION,
    OVERFLOW_TOPIC,
    Attempt,
)
from dask_ballast.monitor.patches import Patches
from dask_ballast.monitor.tasks.task_probe import TaskProbe, send
from dask_ballast.store.enums import EventKind
from dask_ballast.store.units import size

_TICK_MILLISECONDS = 100
# A large overflow is reported after this delay, so that the reported size is closer to the final one.
_REPORT_AFTER_SECONDS = 1.0
# Guards that were removed, but stay active until their running and waiting tasks have ended.
_draining: list[Guard] = []


class Guard(WorkerPlugin):
    name = "ballast-guard"

    def __init__(self, overflow_limit_bytes: int | None) -> None:
        self._overflow_limit_bytes = overflow_limit_bytes

    async def setup(self, worker: Worker) -> None:
        _close_draining()
        self._worker, self._patches = worker, Patches()
        eviction = Eviction(worker.data, lambda: self._admission.in_use())
        self._memory = memory = WorkerMemory(worker, self._overflow_limit_bytes, eviction)
        self._admission = machine.Admission(memory.limit_bytes, memory.thresholds)
        # For each task that waits: whether it may start.
        self._answers: dict[Any, asyncio.Future[bool]] = {}
        self._closers: list[Any] = [self._patches.undo]
        if memory.own_process:
            self._start()
        slow = not memory.why_no_overflow and is_networked(worker.local_directory)
        with suppress(OSError):
            await self._call_scheduler("guarded", tuple(memory.thresholds), memory.why_no_overflow, slow)

    def teardown(self, worker: Worker) -> None:
        """Stay active while tasks remain: a failed job leaves some running, which could kill the worker."""
        if (self._admission.running or self._answers) and worker.status != Status.closing:
            _draining.append(self)
        else:
            self.close()

    def close(self) -> None:
        while self._closers:
            self._closers.pop()()
        for key in list(self._answers):
            self._answer(key, self._worker.status != Status.closing)

    def _start(self) -> None:
        worker, memory, patches = self._worker, self._memory, self._patches
        self._probe: Any = worker.plugins[TaskProbe.name]
        self._cpu = CpuActivity()
        self._wake_up_timer: asyncio.TimerHandle | None = None
        self._large_since: dict[Any, float] = {}
        self._exhausted: str | None = None
        self._transfers = Transfers(worker, memory, self._admission, self._snapshot)
        self._transfers.wrap(patches)
        patches.wrap(worker, "execute", self._execute)
        patches.wrap(worker.memory_manager, "_maybe_pause_or_unpause", self._never_pause)
        patches.item(worker.metrics, CPU_ACTIVITY_METRIC, lambda _: self._cpu.percent)
        patches.item(worker.metrics, HELD_METRIC, lambda _: len(self._answers))
        if memory.thresholds.spills:
            memory.eviction.wrap(patches)
            Spilling(memory).wrap(patches)
        timer = PeriodicCallback(self._tick, _TICK_MILLISECONDS)
        timer.start()
        self._closers += [timer.stop, self._detach]

    def _never_pause(self, pause: Any, worker: Worker, memory: int) -> None:
        """Keep Dask from pausing the worker.

        Admission decides what starts, and a pause would never end once memory has leaked or overflowed.
        """
        pause(worker, min(memory, self._memory.pause_bytes))

    def _detach(self) -> None:
        """Stop overflowing, unless the worker is closing: then its tasks keep running until the process exits."""
        if self._worker.status != Status.closing:
            process_overflow().detach()

    async def _call_scheduler(self, question: str, *facts: object) -> Any:
        worker = self._worker
        return await worker.scheduler.ballast_guard(question=question, worker=worker.contact_address, facts=facts)

    async def _execute(self, execute: Any, key: Any, *, stimulus_id: str) -> Any:
        task = self._worker.state.tasks[key]
        device_keys = on_device(self._worker)
        inputs = {
            dependency.key: dependency.nbytes or 0
            for dependency in task.dependencies
            if dependency.key not in device_keys
        }
        hints = (task.annotations or {}).get(NEED_ANNOTATION) or ()
        ready = machine.Ready(key, task.prefix, task.priority or (), inputs, *hints)
        ready.code = code_of(key, task.run_spec)
        try:
            if not await self._admit(ready):
                return RescheduleEvent(key=key, stimulus_id=stimulus_id)
            return await execute(key, stimulus_id=stimulus_id)
        finally:
            fields = task.metadata.get(METADATA_KEY)
            ended = machine.Ended(key, Observation.of(task.prefix, ready.code, Attempt(*fields)) if fields else None)
            self._large_since.pop(key, None)
            self._admission.note(ended, time.monotonic())
            if self._answers:
                # The result is in ``worker.data`` two iterations of the event loop later.
                loop = asyncio.get_running_loop()
                loop.call_soon(loop.call_soon, self._handle, machine.Changed())
            elif self in _draining and not self._admission.running:
                _close_draining()

    async def _admit(self, ready: machine.Ready) -> bool:
        answer: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._answers[ready.key] = answer
        self._handle(ready)
        if answer.done():
            return answer.result()
        asked = time.monotonic()
        try:
            return await answer
        finally:
            self._answers.pop(ready.key, None)
            if (seconds := time.monotonic() - asked) > 2 * policy.SETTLE_SECONDS:
                detail = f"waited {seconds:.2f} s for room for {size(ready.need_bytes)}"
                self._memory.log_event(EventKind.HELD, ready.key, detail, seconds=seconds, need_bytes=ready.need_bytes)

    def _answer(self, key: Any, starts: bool) -> None:
        if (answer := self._answers.pop(key, None)) and not answer.done():
            answer.set_result(starts)

    def _snapshot(self) -> machine.WorkerSnapshot:
        memory, transfers = self._memory, self._transfers
        return machine.WorkerSnapshot(
            time.monotonic(), memory.process_bytes(), memory.results_bytes(), memory, transfers.arriving_bytes,
            transfers.shuffle_bytes(), self._probe.children.now_bytes, self._cpu.percent, memory.can_overflow,
        )  # fmt: skip

    def _handle(self, event: machine.Event) -> None:
        self._sync_task_states()
        for instruction in self._admission.handle(event, self._snapshot()):
            match instruction:
                case machine.Start(key):
                    self._answer(key, True)
                case machine.GiveBack(key):
                    self._answer(key, False)
                case machine.Spill(process_bytes, keep, key):
                    self._memory.shrink_to(process_bytes, keep, key)
                case machine.WakeUp(seconds):
                    self._wake_up(seconds)
                case machine.Restart():
                    self._worker.loop.add_callback(self._restart)

    def _sync_task_states(self) -> None:
        """Poll for cancelled and seceded tasks. Dask does not notify plugins when it cancels an executing task."""
        worker, admission, now = self._worker, self._admission, time.monotonic()
        closing = worker.status not in (Status.running, Status.paused)
        for key in [task.key for task in admission.waiting]:
            if closing or worker.state.tasks[key].state == "cancelled":
                admission.note(machine.Ended(key), now)
                self._answer(key, False)
        for task in worker.state.long_running:
            if task.key in admission.running:
                admission.note(machine.Seceded(task.key), now)

    def _wake_up(self, seconds: float) -> None:
        if self._wake_up_timer:
            self._wake_up_timer.cancel()
        self._wake_up_timer = asyncio.get_running_loop().call_later(seconds, self._handle, machine.Changed())

    async def _restart(self) -> None:
        memory = self._memory
        give_back()
        tolerated = policy.tolerated_leak_bytes(memory.limit_bytes, memory.thresholds, memory.can_overflow)
        leaking = memory.process_bytes() - memory.results_bytes() > tolerated
        with suppress(OSError):
            if leaking and await self._call_scheduler("leaked", memory.leaked_bytes(), memory.can_overflow):
                self._worker.status = Status.closing_gracefully
        self._handle(machine.Resumed())

    def _tick(self) -> None:
        self._cpu.sample(self._worker.active_threads.copy(), self._memory.process_bytes())
        if self._answers:
            self._handle(machine.Changed())
        self._report_overflow()

    def _report_overflow(self) -> None:
        memory, now = self._memory, time.monotonic()
        if (why := process_overflow().exhausted) and not self._exhausted:
            memory.log_event(EventKind.UNGUARDED, None, f"cannot overflow further, since {why}")
        self._exhausted = why
        for key, overflow_bytes, spots in self._probe.overflowing():
            large = policy.is_large_overflow(overflow_bytes, memory.limit_bytes)
            if large and now - self._large_since.setdefault(key, now) >= _REPORT_AFTER_SECONDS:
                self._large_since[key] = float("inf")
                send(self._worker, OVERFLOW_TOPIC, (key, overflow_bytes, spots))


def _close_draining() -> None:
    while _draining:
        _draining.pop().close()

"""Admission: tasks start in order of priority, each once there is room for its inputs, peak and output.

A pure state machine, which a worker's plugin and the simulator both drive: events in, instructions out. It only
ever delays a task that has not started. Its mistakes are harmless, since what does not fit overflows.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Container, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from dask_ballast.mapping.core.held_up import BLOCKED_SECONDS, is_overdue
from dask_ballast.mapping.core.learning import Knowledge, Observation
from dask_ballast.mapping.guard import policy
from dask_ballast.mapping.memory import NEGLIGIBLE_SHARE, Load, Thresholds
from dask_ballast.monitor.bounded import keep_newest


class WorkerSnapshot(NamedTuple):
    """The worker at the moment of an event."""

    now: float
    # The process's size, in memory or overflowed, and the part of it that is results.
    process_bytes: int
    results_bytes: int
    spilled: Container[Any] = ()
    # Incoming messages, shuffle buffers being sent or written, and the child processes of tasks.
    arriving_bytes: int = 0
    shuffle_bytes: int = 0
    children_bytes: int = 0
    cpu_percent: float = 100.0
    can_overflow: bool = True


@dataclass(eq=False, slots=True)
class Ready:
    """Event: a task has its inputs and a thread."""

    key: Any
    prefix: str
    priority: Any
    inputs: Mapping[Any, int]
    # What the scheduler expects it to need, whether the user has declared that, and whether the scheduler would
    # have chosen a larger worker had it known more.
    hint_bytes: int = 0
    declared: bool = False
    movable: bool = False
    # A digest of the user's functions in the task.
    code: Hashable = None
    # Set by ``Admission``.
    need_bytes: int = 0
    unmeasured: bool = False
    started_at: float = 0.0
    seceded: bool = False

    @property
    def kind(self) -> Hashable:
        return self.prefix, self.code


class Ended(NamedTuple):
    """Event: a task has finished, or was cancelled while it waited."""

    key: Any
    seen: Observation | None = None


class Seceded(NamedTuple):
    """Event: a running task has given up its thread, to wait for others."""

    key: Any


class Changed(NamedTuple):
    """Event: time has passed, or memory has changed."""


class Resumed(NamedTuple):
    """Event: the answer to ``Restart``, whether or not that could be done."""


class Start(NamedTuple):
    key: Any


class GiveBack(NamedTuple):
    """Return a task that has not started to the scheduler."""

    key: Any


class Spill(NamedTuple):
    """Trim and spill until the process is at most ``process_bytes``, to make room for the task ``key``."""

    process_bytes: int
    keep: Mapping[Any, int]
    key: Any


class WakeUp(NamedTuple):
    """Send ``Changed`` after this delay."""

    seconds: float


class Restart(NamedTuple):
    """The worker has leaked too much. No task starts until ``Resumed``."""

    leaked_bytes: int


Event = Ready | Ended | Seceded | Changed | Resumed
Instruction = Start | GiveBack | Spill | WakeUp | Restart


class Admission:
    def __init__(self, limit_bytes: int, thresholds: Thresholds) -> None:
        self._limit_bytes, self._thresholds = limit_bytes, thresholds
        self._pause_bytes = int(thresholds.pause * limit_bytes)
        self.running: dict[Any, Ready] = {}
        self.waiting: list[Ready] = []
        self._knowledge = Knowledge()
        self._usual_seconds: dict[Hashable, float] = {}
        # The process without its results, when it last ran no task.
        self._idle_bytes = 0
        self._ended_at = self._shuffle_moved_at = -math.inf
        self._shuffle_bytes = 0
        # When the process was last seen to grow, and to what.
        self._growth = (-math.inf, 0)
        self._restarting, self._kept_leak_bytes = False, 0

    def handle(self, event: Event, snapshot: WorkerSnapshot) -> list[Instruction]:
        if snapshot.shuffle_bytes != self._shuffle_bytes:
            self._shuffle_bytes, self._shuffle_moved_at = snapshot.shuffle_bytes, snapshot.now
        if isinstance(event, Resumed):
            self._restarting = False
            self._kept_leak_bytes = snapshot.process_bytes - snapshot.results_bytes + self._limit_bytes // 2
        self.note(event, snapshot.now)
        return self._advance(snapshot) if self.waiting and not self._restarting else []

    def note(self, event: Event, now: float) -> None:
        """Record an event without deciding anything. The next ``handle`` decides."""
        match event:
            case Ready():
                bisect.insort(self.waiting, event, key=lambda task: task.priority)
            case Ended():
                self._end(event, now)
            case Seceded():
                self.running[event.key].seceded = True

    def active(self) -> list[Ready]:
        return [task for task in self.running.values() if not task.seceded]

    def in_use(self, *more: Ready) -> dict[Any, int]:
        """The inputs of the running tasks and of ``more``, with their sizes. Spilling these would free nothing."""
        return {key: size for task in (*self.running.values(), *more) for key, size in task.inputs.items()}

    def expected_bytes(self, snapshot: WorkerSnapshot) -> int:
        """The size that the process is expected to reach with the tasks and transfers that have started."""
        needs = sum([task.need_bytes for task in self.active()])
        promised = self._idle_bytes + snapshot.shuffle_bytes + snapshot.results_bytes + needs if self.running else 0
        expected = max(promised, snapshot.process_bytes + snapshot.children_bytes) + snapshot.arriving_bytes
        return expected - self._idle_bytes + self._lasting_bytes() if self._idle_bytes < expected else expected

    def _lasting_bytes(self) -> int:
        return self._thresholds.lasting_bytes(self._idle_bytes, self._limit_bytes)

    def is_held_up(self, snapshot: WorkerSnapshot) -> bool:
        """Whether every running task seems blocked, possibly on a task that admission is holding back."""
        return all(
            is_overdue(snapshot.now - task.started_at, self._usual_seconds.get(task.kind), snapshot.cpu_percent)
            for task in self.active()
        )

    def _end(self, event: Ended, now: float) -> None:
        if (task := self.running.pop(event.key, None)) is None:
            self.waiting = [task for task in self.waiting if task.key != event.key]
            return
        # A shuffle may have been blocked on this task, so it counts as active again.
        self._ended_at = self._shuffle_moved_at = now
        if event.seen:
            self._knowledge.learn(event.seen)
            self._usual_seconds[task.kind] = max(now - task.started_at, self._usual_seconds.pop(task.kind, 0) / 2)
            keep_newest(self._usual_seconds)

    def _advance(self, snapshot: WorkerSnapshot) -> list[Instruction]:
        instructions: list[Instruction] = []
        # Only the first task may start: later ones would take the memory that it is waiting for.
        while self.waiting:
            task = self.waiting[0]
            self._estimate(task, snapshot)
            instructions += (step := self._decide(task, snapshot))
            if not step or not isinstance(step[-1], Start | GiveBack):
                break
            del self.waiting[0]
            if isinstance(step[-1], Start):
                task.started_at, self.running[task.key] = snapshot.now, task
                self._growth = (snapshot.now, snapshot.process_bytes)
            if isinstance(step[0], Spill) and self.waiting:
                return [*instructions, WakeUp(0.0)]  # the snapshot is out of date
        return instructions

    def _decide(self, task: Ready, snapshot: WorkerSnapshot) -> list[Instruction]:
        limit, thresholds = self._limit_bytes, self._thresholds
        active_shuffle_bytes = snapshot.shuffle_bytes if snapshot.now - self._shuffle_moved_at < BLOCKED_SECONDS else 0
        if not self.running:
            self._idle_bytes = snapshot.process_bytes - snapshot.results_bytes - active_shuffle_bytes
        expected = self.expected_bytes(snapshot)
        tolerated = max(policy.tolerated_leak_bytes(limit, thresholds, snapshot.can_overflow), self._kept_leak_bytes)
        leaking = not (self.running or snapshot.arriving_bytes) and self._idle_bytes > tolerated
        if expected + sum(task.inputs.values()) + task.need_bytes <= self._pause_bytes and not leaking:
            return [WakeUp(policy.PROBE_SECONDS) if self._is_probing(task, snapshot) else Start(task.key)]
        load, active = self._load(task, expected, snapshot), self.active()
        if task.movable and not task.unmeasured and not load.fits_alone(limit, thresholds):
            return [GiveBack(task.key)]
        if (active or active_shuffle_bytes) and load.must_wait(limit, thresholds):
            if not active:
                return [WakeUp(policy.SETTLE_SECONDS)]
            return self._break_deadlock(task, snapshot) if self.is_held_up(snapshot) else []
        excess = load.spill_bytes(self._pause_bytes)
        # Spilling is a write and a read. A little overflow, if the estimate is even right, costs less.
        slack = (
            thresholds.ceiling_bytes(limit) - self._pause_bytes if snapshot.can_overflow else NEGLIGIBLE_SHARE * limit
        )
        if (excess <= NEGLIGIBLE_SHARE * limit or sum(load) - self._pause_bytes <= slack) and not leaking:
            return [Start(task.key)]
        if (left := self._ended_at + policy.SETTLE_SECONDS - snapshot.now) > policy.SETTLE_SECONDS / 10:
            return [WakeUp(left)]
        if leaking:
            self._restarting = True
            return [Restart(self._idle_bytes)]
        return [Spill(snapshot.process_bytes - excess, self.in_use(task), task.key), Start(task.key)]

    def _break_deadlock(self, task: Ready, snapshot: WorkerSnapshot) -> list[Instruction]:
        """Start the task although it may not fit, so that an estimate cannot hang a job.

        It goes back to the scheduler instead if the excess could not overflow: beside child processes, or with a
        declared need on a worker that cannot overflow.
        """
        most = self._thresholds.ceiling_bytes(self._limit_bytes) - task.need_bytes - snapshot.children_bytes
        in_use = self.in_use(task)
        spillable = snapshot.results_bytes - sum(size for key, size in in_use.items() if key not in snapshot.spilled)
        fits = snapshot.process_bytes - self._thresholds.spills * max(0, spillable) <= most
        if not fits and (snapshot.children_bytes or (task.declared and not snapshot.can_overflow)):
            return [GiveBack(task.key)]
        return [Spill(most, in_use, task.key), Start(task.key)]

    def _estimate(self, task: Ready, snapshot: WorkerSnapshot) -> None:
        input_bytes = sum(task.inputs.values())
        estimate = self._knowledge.estimate(task.prefix, input_bytes, task.code)
        task.unmeasured = not (estimate or task.hint_bytes)
        task.need_bytes = max(task.hint_bytes, sum(estimate or ()))
        if task.unmeasured:
            # Assume that it needs as much as the running unmeasured tasks of its kind have taken so far.
            active = self.active()
            alike = [other for other in active if other.unmeasured and other.kind == task.kind]
            taken = snapshot.process_bytes - snapshot.results_bytes - self._idle_bytes
            taken -= sum([other.need_bytes for other in active if other not in alike])
            least = policy.unmeasured_need_bytes(input_bytes, self._limit_bytes)
            task.need_bytes = max(least, taken // len(alike)) if alike else least

    def _is_probing(self, task: Ready, snapshot: WorkerSnapshot) -> bool:
        """Whether an unmeasured task should wait because a running task of its kind is still allocating."""
        if not task.unmeasured or self._pause_bytes - self._idle_bytes > policy.PROBING_ROOM_BYTES:
            return False
        if snapshot.process_bytes > self._growth[1] + NEGLIGIBLE_SHARE * self._limit_bytes:
            self._growth = (snapshot.now, snapshot.process_bytes)
        ages = (snapshot.now - other.started_at for other in self.active() if other.kind == task.kind)
        is_young = min(ages, default=math.inf) < policy.LONGEST_PROBE_SECONDS
        return is_young and snapshot.now - self._growth[0] < 0.9 * policy.PROBE_SECONDS

    def _load(self, task: Ready, expected_bytes: int, snapshot: WorkerSnapshot) -> Load:
        inputs = self.in_use(task)
        on_disk = sum([size for key, size in inputs.items() if key in snapshot.spilled])
        results = max(0, snapshot.results_bytes - (sum(inputs.values()) - on_disk))
        fixed = self._lasting_bytes() + snapshot.results_bytes - results
        return Load(fixed + on_disk, task.need_bytes, max(0, expected_bytes - fixed - results), results)

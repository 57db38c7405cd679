"""Lets tasks start in order of priority, each once there is room for its inputs, peak and output."""

from __future__ import annotations

import asyncio
import bisect
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from distributed import Worker
from distributed.core import Status

from dask_ballast.mapping.core.held_up import BLOCKED_SECONDS, is_overdue
from dask_ballast.mapping.core.learning import Knowledge, Observation
from dask_ballast.mapping.guard.effort import Effort
from dask_ballast.mapping.guard.refusals import Refusal
from dask_ballast.mapping.guard.room import Room
from dask_ballast.mapping.memory import TRIFLE, Load
from dask_ballast.monitor.children import Children
from dask_ballast.monitor.messages import Attempt
from dask_ballast.store.enums import EventKind
from dask_ballast.store.units import size

# The scheduler frees a finished task's inputs about this soon, which is better than spilling them.
_SETTLE_SECONDS = 0.025


@dataclass(eq=False, slots=True)
class Turn:
    """One task, from its wish to start until it has ended or left this worker."""

    task: Any
    input_bytes: int
    # What the scheduler expects it to need, and whether the user has declared that.
    told_bytes: int
    declared: bool
    need_bytes: int = 0
    # It runs with no other task; and also with every other result on disk.
    alone: bool = False
    thorough: bool = False
    refused_alone: int = 0
    # The process without its results, before the first attempt that was refused alone.
    resting_bytes: int | None = None
    # Of the attempt that runs, or ran last.
    began: float = 0.0
    rss_before_bytes: int = 0
    shared: bool = False
    # A large message or import took room while it ran.
    disturbed: bool = False
    thread: int | None = None
    raised: BaseException | None = None
    refusal: Refusal | None = None
    # It is first tried in a fork; it runs without the backstop; and so may its kind.
    on_trial: bool = False
    unlimited: bool = False
    sparse: bool = False
    start: asyncio.Future[bool] | None = field(default=None, repr=False)


class Admission:
    def __init__(self, worker: Worker, room: Room, children: Children) -> None:
        self._worker, self._room, self._children = worker, room, children
        self.running: dict[Any, Turn] = {}
        self._waiting: list[Turn] = []
        self._knowledge = Knowledge()
        self._seconds: dict[str, float] = {}
        # On their way in or promised to an actor's method, and not yet part of the process.
        self.reserved_bytes = 0
        # What shuffles are sending, sorting or writing. Tasks wait for it as for one another, while it moves.
        self.in_transit: Callable[[], int] = int
        self._transit = (0, 0.0)
        self._resting_bytes = 0
        self._ended_at = 0.0
        self.effort = Effort()
        self._timer: asyncio.TimerHandle | None = None
        self._open, self._halts = True, 0

    def close(self) -> None:
        self._open = False
        self.advance()

    @contextmanager
    def halted(self) -> Iterator[None]:
        """No task starts meanwhile."""
        self._halts += 1
        try:
            yield
        finally:
            self._halts -= 1
            self._soon()

    @property
    def held(self) -> int:
        return len(self._waiting)

    def learn(self, turn: Turn, attempt: Attempt) -> None:
        prefix = turn.task.prefix
        self._knowledge.learn(Observation.of(prefix, attempt))
        self._seconds[prefix] = max(attempt.stop - attempt.start, self._seconds.get(prefix, 0.0) / 2)

    def suspect(self, turn: Turn, need_bytes: int) -> None:
        """Until one of its kind has been measured alone, all of them are taken to need this."""
        self._knowledge.learn(Observation(turn.task.prefix, turn.input_bytes, need_bytes, 0, True))
        for other in self.running.values():
            other.need_bytes = max(other.need_bytes, self._need(other))

    def active(self) -> list[Turn]:
        """The running tasks but those that have seceded, which wait for others."""
        return [turn for turn in self.running.values() if turn.task.state != "long-running"]

    def working(self) -> list[Turn]:
        """Those of them that do not await a verdict, and so will give room back."""
        return [turn for turn in self.active() if turn.refusal is None]

    def in_use(self, *more: Turn) -> dict[Any, int]:
        turns = (*self.running.values(), *more)
        return {need.key: need.nbytes or 0 for turn in turns for need in turn.task.dependencies}

    def next_inputs(self) -> dict[Any, int]:
        return self.in_use(*self._waiting[:1])

    def is_held_up(self) -> bool:
        """Whether every running task looks as if it waited for something, which may be a task that is held here."""
        now, active = time.monotonic(), self.active()
        return all(is_overdue(now - t.began, self._seconds.get(t.task.prefix), self.effort.percent) for t in active)

    def expected_bytes(self, with_transit: bool = True) -> int:
        """The size that the process will reach with what has started."""
        promised = (
            self._resting_bytes
            + self._transit[0] * with_transit
            + self._room.results_bytes()
            + sum(turn.need_bytes for turn in self.working())
        )
        now = self._room.rss_bytes() + self._children.now_bytes
        return (max(now, promised) if self.running else now) + self.reserved_bytes

    async def enter(self, turn: Turn) -> bool:
        """False if the task is to go back to the scheduler."""
        if not self._waiting and self._try(turn):
            return True
        turn.start, asked = asyncio.get_running_loop().create_future(), time.monotonic()
        bisect.insort(self._waiting, turn, key=lambda each: each.task.priority or ())
        self.advance()
        try:
            return await turn.start
        finally:
            if (seconds := time.monotonic() - asked) > 2 * _SETTLE_SECONDS:
                detail = f"waited {seconds:.2f} s for room for {size(turn.need_bytes)}"
                self._room.tell(EventKind.HELD, turn.task.key, detail, seconds=seconds, need_bytes=turn.need_bytes)

    def leave(self, turn: Turn) -> None:
        del self.running[turn.task.key]
        # What is in transit may have stood still for this very task.
        self._ended_at = time.monotonic()
        self._transit = (self._transit[0], self._ended_at)
        if self._waiting:
            # Two rounds of the loop later, its result is among the worker's.
            loop = asyncio.get_running_loop()
            loop.call_soon(loop.call_soon, self.advance)
            loop.call_later(_SETTLE_SECONDS, self.advance)

    def tick(self) -> None:
        self.effort.look({turn.thread for turn in self.running.values()}, self._room.rss_bytes())
        self.advance()

    def advance(self) -> None:
        closing, first = self._worker.status not in (Status.running, Status.paused), True
        for turn in list(self._waiting):
            assert turn.start
            if closing or turn.task.state == "cancelled" or turn.start.done():
                starts = False
            elif not self._open or (first and self._try(turn)):
                starts = True
            elif self.active() and self.is_held_up() and not self._halts:
                starts = self._try_anyway(turn)
            else:
                first = False  # those behind it would take the room that it waits for
                continue
            self._waiting.remove(turn)
            if starts:
                self.running[turn.task.key] = turn
            if not turn.start.done():
                turn.start.set_result(starts)

    def _try(self, turn: Turn) -> bool:
        room, active = self._room, self.active()
        turn.need_bytes = self._need(turn)
        if self._halts or (active and (turn.alone or any(other.alone for other in active))):
            return False
        moving = self.moving_bytes()
        if not self.running:
            self._resting_bytes = room.rss_bytes() - room.results_bytes() - moving
        expected = self.expected_bytes()
        if turn.thorough or expected + turn.input_bytes + turn.need_bytes > room.pause_bytes:
            load = self._load(turn, expected)
            if (active or moving) and load.must_wait(room.limit_bytes, room.thresholds):
                if not active:
                    self._soon()
                return False
            excess = room.limit_bytes if turn.thorough else load.spill_bytes(room.pause_bytes)
            if excess > TRIFLE * room.limit_bytes:
                if time.monotonic() - self._ended_at < _SETTLE_SECONDS * 0.9 and not turn.thorough:
                    self._soon()
                    return False
                room.shrink_to(room.rss_bytes() - excess, self.in_use(turn), turn.task.key)
        self._start(turn)
        return True

    def moving_bytes(self) -> int:
        if (count := self.in_transit()) != self._transit[0]:
            self._transit = (count, time.monotonic())
        return count if count and time.monotonic() - self._transit[1] < BLOCKED_SECONDS else 0

    def _soon(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(_SETTLE_SECONDS, self.advance)

    def _try_anyway(self, turn: Turn) -> bool:
        """An estimate must not hang a job. What is refused or certain not to fit goes back, to find another worker."""
        room = self._room
        turn.need_bytes = self._need(turn)
        most = room.ceiling_bytes - turn.need_bytes - self._children.now_bytes
        fits = room.shrink_to(most, self.in_use(turn), turn.task.key)
        if starts := not turn.alone and (fits or not (turn.declared or self._children.now_bytes)):
            self._start(turn)
        return starts

    def _start(self, turn: Turn) -> None:
        active = self.active()
        for other in active:
            other.shared = True
        if self._room.backstop:
            self._room.backstop.adjust(at_rest=not active, arriving_bytes=self.reserved_bytes)
        turn.began, turn.shared, turn.disturbed, turn.refusal = time.monotonic(), bool(active), False, None
        self.running[turn.task.key] = turn

    def _need(self, turn: Turn) -> int:
        if estimate := self._knowledge.estimate(turn.task.prefix, turn.input_bytes):
            return max(turn.told_bytes, sum(estimate))
        # A kind never seen is taken to make an output and a copy, and to be no trifle.
        return turn.told_bytes or max(2 * turn.input_bytes, int(TRIFLE * self._room.limit_bytes) + 1)

    def _load(self, turn: Turn, expected_bytes: int) -> Load:
        room, inputs = self._room, self.in_use(turn)
        on_disk = sum(size for key, size in inputs.items() if room.on_disk(key))
        results = max(0, room.results_bytes() - (sum(inputs.values()) - on_disk))
        fixed = self._resting_bytes + room.results_bytes() - results
        return Load(fixed + on_disk, turn.need_bytes, max(0, expected_bytes - fixed - results), results)

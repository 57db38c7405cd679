"""The worker plugin that keeps tasks from killing their worker.

A task waits for room. If it is refused memory all the same, it runs again alone; then the scheduler finds it more room;
and where there is none, a trial in a fork decides whether it fails.
"""

from __future__ import annotations

import time
from collections import Counter
from contextlib import suppress
from typing import Any

import distributed.worker
from distributed import Worker, WorkerPlugin
from distributed.core import Status
from distributed.worker_state_machine import ExecuteFailureEvent, RescheduleEvent
from tornado.ioloop import PeriodicCallback

from dask_ballast.mapping.core.events import Shortage, Verdict
from dask_ballast.mapping.guard.admission import Admission, Turn
from dask_ballast.mapping.guard.attempts import Attempts
from dask_ballast.mapping.guard.refusals import Refusal, speaks_of_memory
from dask_ballast.mapping.guard.room import Room, give_back
from dask_ballast.mapping.guard.spilling import Spilling
from dask_ballast.mapping.guard.traffic import Traffic
from dask_ballast.mapping.memory import TRIFLE
from dask_ballast.monitor.frames import OWN
from dask_ballast.monitor.messages import EFFORT_METRIC, HELD_METRIC, METADATA_KEY, NEED_ANNOTATION, Attempt
from dask_ballast.monitor.patches import Patches
from dask_ballast.monitor.peaks import process_meter
from dask_ballast.monitor.task_probe import TaskProbe
from dask_ballast.store.enums import EventKind
from dask_ballast.store.units import size

_TICK_MILLISECONDS = 100
# How long a worker is paused with nothing to run before that is a standstill, and how often it then says so.
_STILL_SECONDS = 0.5
_ATTEMPTS = 3
# A guard that was removed, and stays for the tasks that it has begun.
_leaving: list[Guard] = []


class Guard(WorkerPlugin):
    name = "ballast-guard"

    async def setup(self, worker: Worker) -> None:
        _send_off()
        self._worker, self._patches, self._begun = worker, Patches(), 0
        self._room = room = Room(worker)
        self._closers: list[Any] = [self._patches.undo]
        if room.own_process:
            self._start()
        with suppress(OSError):
            await self._ask("guarded", tuple(room.thresholds), room.unguarded)

    def teardown(self, worker: Worker) -> None:
        """A job that has just failed leaves tasks running, which would kill the worker now."""
        if self._begun and worker.status != Status.closing:
            _leaving.append(self)
        else:
            self.close()

    def close(self) -> None:
        while self._closers:
            self._closers.pop()()

    def _start(self) -> None:
        worker, room, patches = self._worker, self._room, self._patches
        probe: Any = worker.plugins[TaskProbe.name]
        self._admission = admission = Admission(worker, room, probe.children)
        self._traffic = Traffic(worker, room, admission, self._turn_away)
        self._traffic.wrap(patches)  # first, so that room is made for an import before a refused message is retried
        self._attempts = attempts = Attempts(room, admission)
        # Kinds that map more than they touch; the refusals of seceded tasks; the peaks of actors' methods.
        self._sparse: set[str] = set()
        self._seceded: Counter[Any] = Counter()
        self._methods: dict[tuple[Any, str], int] = {}
        self._moving_at, self._carrying_on = time.monotonic(), False
        patches.wrap(worker, "execute", self._execute)
        patches.wrap(distributed.worker, "_run_task", attempts.in_thread)
        patches.wrap(worker.memory_manager, "_maybe_pause_or_unpause", self._pause)
        patches.handler(worker.handlers, "actor_execute", self._call_actor)
        patches.item(worker.metrics, EFFORT_METRIC, lambda _: admission.effort.percent)
        patches.item(worker.metrics, HELD_METRIC, lambda _: admission.held)
        if room.thresholds.spills:
            patches.wrap(worker.data, "evict", lambda evict: room.spill_one(admission.in_use(), evict))
            Spilling(room).wrap(patches)
        timer = PeriodicCallback(self._tick, _TICK_MILLISECONDS)
        timer.start()
        self._closers += [timer.stop, admission.close, attempts.close, self._lift]

    def _lift(self) -> None:
        """Not on a worker that is closing, whose tasks run on until its process ends."""
        if self._room.backstop and self._worker.status != Status.closing:
            self._room.backstop.close()

    async def _ask(self, question: str, *facts: object) -> Any:
        worker = self._worker
        answer = await worker.scheduler.ballast_guard(question=question, worker=worker.contact_address, facts=facts)
        if answer == Verdict.RENEW:
            worker.status = Status.closing_gracefully
        return answer

    async def _execute(self, execute: Any, key: Any, *, stimulus_id: str) -> Any:
        if _leaving:
            _send_off()
            return await execute(key, stimulus_id=stimulus_id)
        self._begun += 1
        try:
            return await self._attempt(execute, key, stimulus_id)
        finally:
            self._begun -= 1
            if not self._begun and self in _leaving:
                _send_off()

    async def _attempt(self, execute: Any, key: Any, stimulus_id: str) -> Any:
        admission, task = self._admission, self._worker.state.tasks[key]
        told, declared, crashed = (task.annotations or {}).get(NEED_ANNOTATION) or (0, False, False)
        turn = Turn(task, sum([need.nbytes or 0 for need in task.dependencies]), told, declared)
        turn.unlimited = task.prefix in self._sparse
        turn.alone = turn.thorough = turn.on_trial = crashed
        first: Refusal | None = None
        self._attempts.notice_errors()
        while await admission.enter(turn):
            try:
                event = await execute(key, stimulus_id=stimulus_id)
                if isinstance(event, ExecuteFailureEvent) and self._failed_to_start(event):
                    turn.refusal, turn.rss_before_bytes = Refusal(), 0
                if turn.refusal is None:
                    self._ended(turn)
                    return event
                first = first if turn.on_trial and first else turn.refusal
                if not await self._try_again(turn, first):
                    break
            finally:
                admission.leave(turn)
        return RescheduleEvent(key=key, stimulus_id=stimulus_id)

    def _ended(self, turn: Turn) -> None:
        if fields := turn.task.metadata.get(METADATA_KEY):
            self._admission.learn(turn, Attempt(*fields))
            if turn.sparse:
                self._sparse.add(turn.task.prefix)
        if self._worker.status == Status.paused:
            self._worker.loop.call_later(0.005, self._resume)

    def _failed_to_start(self, event: ExecuteFailureEvent) -> bool:
        """Reading its inputs back, or starting its thread, was refused."""
        return event.start is None and bool(self._room.backstop) and speaks_of_memory(event.exception_text)

    async def _try_again(self, turn: Turn, refusal: Refusal) -> bool:
        """False sends the task back to the scheduler."""
        room, task, admission = self._room, turn.task, self._admission
        before = turn.rss_before_bytes or room.rss_bytes()
        had = max(0, room.ceiling_bytes - before)
        # In company, the others may have taken what was missing.
        need = refusal.asked_bytes if turn.shared else max(had + 1, refusal.rss_bytes - before + refusal.asked_bytes)
        if not turn.on_trial:
            self._tell_refusal(turn, refusal, need, had)
        if not turn.shared:
            await self._traffic.drained()
        give_back(collect=not turn.shared and need < room.ceiling_bytes)
        if task.state == "cancelled" or await self._restart_shuffles():
            return False
        if turn.shared and refusal.asked_bytes > turn.need_bytes and task.state != "long-running":
            # The estimate was plainly too low. With a better one, it may not have to be alone.
            turn.told_bytes = need
            admission.suspect(turn, min(need, room.ceiling_bytes))
            room.tell(EventKind.RETRIED, task.key, f"runs again with room for {size(need)}", how="with-room")
            return True
        admission.suspect(turn, max(min(need, room.ceiling_bytes), room.pause_bytes // 2))
        started, seceded = bool(turn.rss_before_bytes), task.state == "long-running"
        turn.alone, turn.thorough = True, turn.thorough or not turn.shared
        turn.refused_alone += not turn.shared
        if started and not turn.shared and turn.resting_bytes is None:
            turn.resting_bytes = before - room.results_bytes()
        if seceded:  # it has given up its thread, so only the scheduler can start it again
            self._seceded[task.key] += 1
            if self._seceded[task.key] < _ATTEMPTS:
                return False
        elif turn.shared or (
            turn.refused_alone < _ATTEMPTS
            and not turn.on_trial
            and (not started or self._would_gain(turn, before, need - had) or turn.disturbed)
        ):
            room.tell(EventKind.RETRIED, task.key, "runs again alone", how="alone")
            return True
        need = max(need, turn.told_bytes * turn.on_trial)
        room.shrink_to(0, admission.in_use(), task.key)
        final = turn.on_trial or turn.unlimited or seceded or not started or not room.backstop
        verdict = await self._report(task, turn.input_bytes, need, _place(refusal), final, turn)
        turn.on_trial, turn.told_bytes = verdict == Verdict.TRY, need
        how, detail = ("unlimited", "is tried in a fork") if turn.on_trial else ("elsewhere", "goes to find more room")
        if verdict != Verdict.FAIL:
            room.tell(EventKind.RETRIED, task.key, detail, how=how)
        return turn.on_trial

    def _tell_refusal(self, turn: Turn, refusal: Refusal, need_bytes: int, room_bytes: int) -> None:
        self._room.tell(
            EventKind.REFUSED,
            turn.task.key,
            "was refused memory " + ("beside other tasks" if turn.shared else f"past {size(room_bytes)}"),
            seconds=time.monotonic() - turn.began,
            need_bytes=need_bytes,
            input_bytes=turn.input_bytes,
            room_bytes=room_bytes,
            limit_bytes=self._room.limit_bytes,
            alone=not turn.shared,
            stack=refusal.stack,
        )

    def _would_gain(self, turn: Turn, rss_before_bytes: int, lacking_bytes: int) -> bool:
        """Another attempt has the room of garbage, of other results, and of what libraries have mapped meanwhile."""
        room = self._room
        gain = max(0, rss_before_bytes - room.rss_bytes())
        if room.thresholds.spills:
            gain += room.results_bytes() - turn.input_bytes
        if room.backstop and len(self._admission.active()) == 1:
            gain -= room.backstop.limit_bytes
            room.backstop.adjust(at_rest=True, arriving_bytes=self._admission.reserved_bytes)
            gain += room.backstop.limit_bytes
        return gain >= max(lacking_bytes, TRIFLE * room.limit_bytes)

    async def _turn_away(self, task: Any, fetch_bytes: int) -> None:
        inputs = max(fetch_bytes, sum(need.nbytes or 0 for need in task.dependencies))
        await self._report(task, inputs, 0, None, True, None)

    async def _report(
        self, task: Any, inputs: int, need: int, place: str | None, final: bool, turn: Turn | None
    ) -> Verdict:
        room = self._room
        own = sum(
            each.nbytes or 0 for each in task.dependencies if each.state == "memory" and not room.on_disk(each.key)
        )
        kept = max(0, room.results_bytes() - own)
        # What its own attempts left behind was room that it had, and a restart would not add to it.
        resting = turn and turn.resting_bytes
        left = max(0, room.rss_bytes() - room.results_bytes() - resting) if resting else 0
        free = max(0, room.ceiling_bytes - room.rss_bytes() + own + left)
        shortage = Shortage(max(inputs + need, free + 1), inputs, free, kept, self._leaked_bytes() - left, place, final)
        try:
            return Verdict(await self._ask("refused", task.key, tuple(shortage), turn is not None))
        except (OSError, KeyError, ValueError):  # the placement has gone, and a scheduler without it answers None
            return Verdict.MOVE

    def _leaked_bytes(self) -> int:
        return self._room.leaked_bytes() - self._traffic.in_transit_bytes() - self._admission.reserved_bytes

    async def _restart_shuffles(self) -> bool:
        spoilt = self._traffic.spoilt_shuffles()
        return bool(spoilt) and await self._ask("spoilt", spoilt) == Verdict.MOVE

    async def _call_actor(self, actor: Any, function: str, args: Any = (), kwargs: Any = None) -> Any:
        """A method never waits, since a running task may be calling it. Room is made and kept for it."""
        room, admission = self._room, self._admission
        need = self._methods.get(method := (type(self._worker.state.actors.get(actor)), function), 0)
        room.shrink_to(room.rss_bytes() + room.pause_bytes - admission.expected_bytes() - need, admission.in_use())
        admission.reserved_bytes += need
        span, alone = process_meter().open(), not admission.running
        try:
            return await self._worker.actor_execute(actor, function, args, kwargs)
        finally:
            admission.reserved_bytes -= need
            process_meter().close(span)
            if alone and not admission.running:
                self._methods[method] = max(need // 2, span.peak_rss_bytes - span.rss_before_bytes)

    def _pause(self, pause: Any, worker: Worker, memory: int) -> None:
        self._carrying_on &= memory > self._room.pause_bytes
        # While a task runs, admission decides what starts beside it, and a pause would only delay the next.
        expected = self._admission.active() and self._room.backstop and memory > self._room.pause_bytes
        if not expected or self._carrying_on:
            pause(worker, 0 if self._carrying_on else memory)

    def _resume(self) -> None:
        if self._room.rss_bytes() < self._room.pause_bytes and self._worker.memory_manager.memory_limit:
            self._worker.memory_manager._maybe_pause_or_unpause(self._worker, self._room.rss_bytes())

    async def _tick(self) -> None:
        room, admission, now = self._room, self._admission, time.monotonic()
        if room.backstop:
            room.backstop.adjust(at_rest=False)
        admission.tick()
        with suppress(OSError, KeyError):
            await self._restart_shuffles()
            stands = self._worker.status == Status.paused and room.rss_bytes() > room.pause_bytes
            if not stands or admission.moving_bytes() or (admission.active() and not admission.is_held_up()):
                self._moving_at = now
            elif now - self._moving_at > _STILL_SECONDS:
                await self._end_standstill()
                self._moving_at = time.monotonic()

    async def _end_standstill(self) -> None:
        room = self._room
        give_back()
        if room.shrink_to(room.pause_bytes, self._admission.in_use()):
            return
        # Tasks that wait for others would be lost with the process.
        leaked = 0 if self._admission.running else self._leaked_bytes()
        self._carrying_on = await self._ask("stuck", leaked) == Verdict.TRY


def _send_off() -> None:
    while _leaving:
        _leaving.pop().close()


def _place(refusal: Refusal) -> str | None:
    """The innermost line that is not a library's."""
    return next((f"{OWN[file]}:{line}" for file, line, _ in reversed(refusal.stack) if OWN[file]), None)

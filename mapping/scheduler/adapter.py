"""Tells the placement core what happens on a Dask scheduler, and carries out its decisions there."""

from __future__ import annotations

import heapq
import logging
from collections.abc import Callable, Hashable, Iterable, Sequence
from time import monotonic
from typing import Any

from distributed import Scheduler
from distributed.scheduler import TaskState, WorkerState

from dask_ballast.mapping.core.events import Culprit, Decision, ReadyTask, is_used_alone
from dask_ballast.mapping.core.learning import Observation
from dask_ballast.mapping.core.placer import Placer
from dask_ballast.mapping.guard.policy import is_large_overflow
from dask_ballast.mapping.memory import NEGLIGIBLE_SHARE, Thresholds
from dask_ballast.mapping.scheduler.balancer import Balancer
from dask_ballast.mapping.scheduler.hooks import AS_DASK, Hooks, Order
from dask_ballast.mapping.scheduler.overflows import OverflowWarnings, line_of
from dask_ballast.mapping.scheduler.workers import Workers, overdue
from dask_ballast.mapping.strategies.strategy import Demand, Strategy, Table, Wait
from dask_ballast.monitor.bounded import keep_newest
from dask_ballast.monitor.lines.functions import code_of, own_function
from dask_ballast.monitor.messages import EVENT_TOPIC, NEED_ANNOTATION, PIN_ANNOTATION, Attempt, Departure
from dask_ballast.monitor.recording.submissions import declared_bytes
from dask_ballast.monitor.recording.watch import Listener
from dask_ballast.store.enums import Cause, EventKind, TaskStatus

logger = logging.getLogger(__name__)
_SIGKILL = -9  # what the kernel's OOM killer sends
# The most tasks queued behind a worker's held-up threads that one tick tries to move.
_MOST_STRANDED = 8


class SchedulerAdapter(Workers, Listener):
    def __init__(
        self, scheduler: Scheduler, strategy: Strategy, profile: Iterable[Observation], only_for: str | None = None
    ) -> None:
        super().__init__(scheduler)
        self._only_for = only_for
        self._own_keys: set[Hashable] = set()
        self._stimulus = "ballast"
        self._retry_scheduled = False
        self.notices: list[Callable[[], None]] = []
        self._invalid_annotations: dict[str, None] = {}
        self._placed: tuple[TaskState, ReadyTask] | None = None
        self.core: Placer[TaskState] = Placer(strategy, self, profile)
        self.warnings = OverflowWarnings(scheduler)
        self.hooks = Hooks(scheduler, self)
        self.balancer = Balancer(scheduler, self, self.hooks.dispatch)
        self.read_heartbeats()
        for state in scheduler.queued:
            self.hold(state)

    def now(self) -> float:
        return monotonic()

    def describe(self, state: TaskState) -> ReadyTask:
        running = self.current()
        local: dict[str, int] = {}
        total = 0
        for dependency in state.dependencies:
            total += (size := dependency.get_nbytes())
            for holder in dependency.who_has or ():
                name = str(holder.name)
                local[name] = local.get(name, 0) + size
        task = ReadyTask(state.key, state.prefix.name, total, local, root=self._scheduler.is_rootish(state))
        task.priority, task.foreign = state.priority, not self.governs(state.key)
        task.user_priority = -state.priority[0] if state.priority else 0
        task.used_alone = (task.root or not total) and is_used_alone(state, lambda each: each.dependencies)
        task.queueable = task.root and self.hooks.may_queue(state)
        task.function = own_function(state.run_spec)
        task.code = task.function or code_of(state.key, state.run_spec)
        task.bytes_per_second = self._scheduler.bandwidth
        task.seconds = seconds if (seconds := state.prefix.duration_average) >= 0 else None
        if task_annotations := state.annotations:
            task.pin = task_annotations.get(PIN_ANNOTATION)
            if (declared := task_annotations.get("memory")) is not None:
                task.declared_bytes = declared_bytes(text := str(declared))
                if task.declared_bytes is None and text not in self._invalid_annotations:
                    self._invalid_annotations[text] = None
                    keep_newest(self._invalid_annotations)
                    logger.warning('Ballast ignores the annotation memory=%s; it reads a size such as "600MB"', text)
        if state.worker_restrictions or state.host_restrictions or state.resource_restrictions or state.actor:
            allowed = self.hooks.valid_workers(state)
            task.allowed = running if allowed is None else self.among(allowed)
            task.actor = state.actor
            if state.loose_restrictions and allowed is not None:
                task.fallback = task.allowed if state.resource_restrictions else running
        return task

    def carry_out(self, state: TaskState, decision: str | BaseException) -> bool:
        by_dask = decision == Strategy.DASK
        if (order := self.hooks.dask_choice(state) if by_dask else self._order(decision)) is not None:
            self.core.withdrawn(state)
            self.hooks.dispatch(state, order, self._stimulus, by_dask)
        return order is not None

    def report(self, kind: EventKind, state: TaskState | None, detail: str, error: Exception | None) -> None:
        task = None if state is None else str(state.key)
        self._scheduler.log_event(EVENT_TOPIC, {"worker": None, "kind": kind, "task": task, "detail": detail})
        if error:
            logger.error(detail, exc_info=error)
        elif kind == EventKind.HELD:
            logger.warning(detail)

    def submitted(self, client: str, keys: Iterable[Hashable]) -> None:
        self.read_offer()
        while self.notices:
            self.notices.pop()()
        if client == self._only_for:
            self._own_keys.update(keys)

    def governs(self, key: Hashable = None, client: str | None = None) -> bool:
        return self._only_for is None or key in self._own_keys or client == self._only_for

    def arrive(self, state: TaskState) -> Order:
        if self.balancer.claims(state):
            return None
        # Dask then shows it as "no-worker", and offers it again when a worker runs.
        return self._order(self.core.ready(state)) if self._scheduler.running else AS_DASK

    def hold(self, state: TaskState) -> None:
        (self.balancer.hold if self.balancer.claims(state) else self.core.held)(state)
        if not self._retry_scheduled and self.core.is_overtaken():
            # Deferred, because this method runs inside a transition.
            self._retry_scheduled = True
            self._scheduler.loop.add_callback(self._retry_for_priority)

    def _retry_for_priority(self) -> None:
        self._retry_scheduled = False
        if not self.hooks.closed:
            self.retry(stimulus_id="ballast-priority")

    def placed(self, state: TaskState, worker: WorkerState, by_dask: bool) -> None:
        # Inputs that another assigned task fetches are already reserved. ``needs_what`` may already count this task.
        own = state.processing_on is worker
        fetch = sum(
            dependency.get_nbytes()
            for dependency in state.dependencies
            if worker not in (dependency.who_has or ()) and worker.needs_what.get(dependency, 0) <= own
        )
        task = self.core.placed(state, str(worker.name), fetch, self.hooks.expected_seconds(state), by_dask)
        self._placed = (state, task) if task and self.worker_plugin else None

    def annotate(self, state: TaskState, message: dict[str, Any]) -> dict[str, Any]:
        placed, self._placed = self._placed, None
        if placed and placed[0] is state and state.processing_on:
            worker = self.accounts[str(state.processing_on.name)].worker
            need, _, movable = hints = placed[1].notes_for(worker)
            if movable or need > NEGLIGIBLE_SHARE * worker.memory_limit_bytes:
                message["annotations"] = {**message["annotations"], NEED_ANNOTATION: hints}
        return message

    def overflow_limit_bytes(self, worker: WorkerState) -> int:
        account = self.accounts.get(str(worker.name))
        return account.worker.thresholds.overflow_bytes if account else 0

    def moved(self, state: TaskState, start: str, finish: str) -> None:
        """Follow a task's transition."""
        if start == "queued" != finish:
            self.core.withdrawn(state)
        if finish == "processing":
            # Stealing ignores the valid workers of a task whose restrictions are loose.
            if state.loose_restrictions and not self.core.is_left_to_dask(state):
                self.hooks.forbid_stealing(state)
        elif start == "processing" or finish == "erred":
            self.core.ended(state)
        elif finish == "forgotten":
            self.core.forgotten(state)
            self._own_keys.discard(state.key)
            self.balancer.forget(state)

    def retry(self, *, stimulus_id: str) -> None:
        self._stimulus = stimulus_id
        self.balancer.deal(stimulus_id)
        self.core.retry()

    def tick(self, seconds: float) -> None:
        self._stimulus = "ballast-timer"
        self.read_heartbeats()
        self.balancer.recall_from_paused()
        self.balancer.deal(self._stimulus)
        self.core.tick(seconds)
        for worker in self.states.values() if self.any_held_up else ():
            if len(overdue(worker)) >= worker.nthreads:
                behind = (state for state in worker.processing if state not in worker.executing)
                for state in heapq.nsmallest(_MOST_STRANDED, behind, key=lambda state: state.priority or ()):
                    if name := self.core.stranded(state, min(worker.executing.values())):
                        self.hooks.move(state, self.states[name])

    def thieves(self, state: TaskState, allowed: set[WorkerState] | None) -> set[WorkerState] | None:
        if self.core.is_left_to_dask(state):
            return allowed
        self.current()
        idle = self.among(worker for worker in self._scheduler.idle.values() if allowed is None or worker in allowed)
        return {self.states[worker.name] for worker in self.core.thieves(state, idle)}

    def partition_workers(self, partitions: int, piece_bytes: int | None) -> list[str] | None:
        if not self.current():
            return None
        try:
            names = self.core.deal(partitions, piece_bytes, [w for w in self.expected if w.name in self.states])
            return [self.states[name].address for name in names] or None
        except Exception as error:
            self.core.failed(error, None)
            raise

    def table(self, homes: Sequence[str], home_bytes: dict[str, int], most_bytes: int) -> Table | None:
        self.read_heartbeats()
        try:
            return self.core.strategy.table(homes, self.expected, Demand(home_bytes, most_bytes))
        except Exception as error:
            self.core.failed(error, None)
            raise

    def attempted(self, worker: WorkerState, key: Any, attempt: Attempt) -> None:
        if attempt.status == TaskStatus.OK and (state := self._scheduler.tasks.get(key)):
            function = own_function(state.run_spec)
            code = function or code_of(key, state.run_spec)
            self.core.measured(Observation.of(state.prefix.name, code, attempt), function)
        if attempt.overflow_bytes and is_large_overflow(attempt.overflow_bytes, worker.memory_limit):
            self.warnings.overflowed(worker, key, attempt.overflow_bytes, attempt.spots)
        self.measured(worker, attempt.unmanaged_bytes, attempt.peak_shared)

    def leaving(self, departure: Departure) -> None:
        if departure.cause != Cause.RETIRED:
            self.core.suspects.update(self._assigned(departure).values())

    def left(self, departure: Departure) -> None:
        assigned, limit = self._assigned(departure), departure.memory_limit_bytes
        self.core.suspects.difference_update(assigned.values())
        of_memory, reached = departure.cause == Cause.MEMORY_KILL, max(limit, departure.rss_bytes or 0)
        if of_memory or departure.exit_code == _SIGKILL or departure.cause == Cause.VANISHED:
            culprits = [Culprit(state, "", 0, None, 0) for state in assigned.values() if departure.running is None]
            for mark in departure.running or ():
                others = max(mark.other_bytes, departure.held_bytes - mark.input_bytes, limit * departure.shuffling)
                # The task's observed rise includes its overflowed memory.
                seen = mark.spot.rise_bytes if mark.spot else 0
                near_limit = mark.rss_bytes + seen > Thresholds().pause * limit
                taken = max(seen, reached - mark.rss_bytes) if of_memory else seen if near_limit else None
                if state := assigned.get(mark.key):
                    at = line_of(self._scheduler, state.key, mark.spot) or _last_line(departure)
                    code = code_of(state.key, state.run_spec)
                    culprits.append(Culprit(state, state.prefix.name, mark.input_bytes, taken, others, at, code))
            self.core.needs.died(limit, reached, culprits)
        self.retry(stimulus_id="ballast-verdict")

    def _assigned(self, departure: Departure) -> dict[str, TaskState]:
        tasks = self._scheduler.tasks
        return {text: tasks[key] for text, key in departure.assigned.items() if key in tasks}

    def _order(self, decision: Decision) -> Order:
        if isinstance(decision, str):
            return AS_DASK if decision == Strategy.DASK else self.states[decision]
        return None if isinstance(decision, Wait) else decision


def _last_line(departure: Departure) -> str | None:
    return departure.last_lines[0].partition("\n")[0] if len(departure.last_lines) == 1 else None

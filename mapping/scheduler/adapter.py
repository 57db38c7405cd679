"""Applies one strategy on one scheduler: asks it about each ready task, and keeps those that must wait."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from time import monotonic
from typing import Any

from distributed import Scheduler
from distributed.scheduler import TaskState, WorkerState

from dask_ballast.mapping.core.learning import Observation, size_class
from dask_ballast.mapping.core.promises import Promises
from dask_ballast.mapping.core.waiting import BACKLOG_SHARE, REFUSALS, REFUSALS_ON_TIMER, WaitingTasks
from dask_ballast.mapping.scheduler.balancer import Balancer
from dask_ballast.mapping.scheduler.hooks import STOCK, Decision, Hooks
from dask_ballast.mapping.scheduler.needs import Needs
from dask_ballast.mapping.scheduler.workers import Workers
from dask_ballast.mapping.strategies.buckets import apportion
from dask_ballast.mapping.strategies.strategy import Demand, Strategy, Table, Task, TaskTooLarge, Worker
from dask_ballast.monitor.messages import EVENT_TOPIC, PIN_ANNOTATION, Attempt
from dask_ballast.store.units import size

logger = logging.getLogger(__name__)

# How long the whole cluster may stand still for a worker that is paused or restarting.
PATIENCE_SECONDS = 20.0
# After this long without a start or an end, what the running tasks use counts as evidence.
STANDSTILL_SECONDS = 10.0


class Dispatcher:
    def __init__(
        self, scheduler: Scheduler, strategy: Strategy, profile: Iterable[Observation], only_for: str | None = None
    ) -> None:
        self._only_for = only_for
        self._own: set[Hashable] = set()
        self._scheduler = scheduler
        self._strategy = strategy
        self.roster = Workers(scheduler)
        self.needs = Needs(scheduler, strategy.learns, profile)
        self._ledger = Promises()
        self._lanes: WaitingTasks[TaskState] = WaitingTasks()
        self._backlog: dict[TaskState, Worker] = {}
        self._left_to_dask: set[TaskState] = set()
        self._reported: set[Hashable] = set()
        self._progress_at = monotonic()
        self._described: tuple[TaskState, Task] | None = None
        self.waits: defaultdict[tuple[str, str], float] = defaultdict(float)
        self.seam = Hooks(scheduler, self)
        self.balancer = Balancer(scheduler, self.roster, self.seam.dispatch)
        self.roster.read_heartbeats()
        for state in scheduler.queued:
            self.hold(state)

    def submitted(self, client: str, keys: Iterable[Hashable]) -> None:
        if client == self._only_for:
            self._own.update(keys)

    def governs(self, key: Hashable = None, client: str | None = None) -> bool:
        return self._only_for is None or key in self._own or client == self._only_for

    def arrive(self, state: TaskState) -> Decision:
        if self.balancer.claims(state):
            return None
        if not self._lanes and self._idle():
            self._progress_at = monotonic()
        return self._decide(state, arriving=True)

    def hold(self, state: TaskState) -> None:
        if self.balancer.claims(state):
            self.balancer.hold(state)
            return
        task = self._last_description(state)
        self._lanes.add(state, self._lane(state, task), state.priority)
        if task.home is not None and not task.root:
            home = self.roster.accounts[self.roster.states[task.home]].worker
            if task.input_bytes >= BACKLOG_SHARE * home.memory_limit_bytes:
                home.backlog += 1
                self._backlog[state] = home

    def placed(self, state: TaskState, worker: WorkerState, by_dask: bool) -> None:
        now = self._progress_at = monotonic()
        if by_dask:
            self._left_to_dask.add(state)
        if self._strategy.learns:
            task = self._last_description(state)
            # What another assigned task fetches is promised already. Dask may have counted this one.
            own = state.processing_on is worker
            fetch = sum(
                dependency.get_nbytes()
                for dependency in state.dependencies
                if worker not in (dependency.who_has or ()) and worker.needs_what.get(dependency, 0) <= own
            )
            if account := self.roster.accounts.get(worker):
                self._ledger.promise(task, account, fetch, self.seam.expected_seconds(state), now)
        self._described = None

    def attempted(self, worker: WorkerState, key: Any, attempt: Attempt) -> None:
        tasks = self._scheduler.tasks
        if state := tasks.get(key):
            self.needs.attempted(state, attempt)
            self._ledger.measured(state.prefix.name, lambda other: self.needs.describe(tasks[other], root=False))
        self.roster.measured(worker, attempt.unmanaged_bytes, attempt.peak_shared)

    def moved(self, state: TaskState, start: str, finish: str) -> None:
        """Follow a task's transition."""
        if start == "queued" != finish:
            self._lanes.discard(state)
            if home := self._backlog.pop(state, None):
                home.backlog -= 1
        elif start == "processing":
            self._progress_at = monotonic()
            self._left_to_dask.discard(state)
        if finish == "processing":
            # Stealing ignores the valid workers of a task whose restrictions are loose.
            if state.loose_restrictions and state not in self._left_to_dask:
                self.seam.forbid_stealing(state)
        elif start == "processing" or finish == "erred":
            self._ledger.release(state.key)
        elif finish == "forgotten":
            self.needs.forget(state.key)
            self._own.discard(state.key)
            self.balancer.forget(state)

    def retry(self, *, stimulus_id: str, refusals: int = REFUSALS, insist: bool = False) -> None:
        self.balancer.deal(stimulus_id)
        if not self._lanes:
            return

        instant = False

        def take(state: TaskState) -> bool:
            nonlocal instant
            decision = self._decide(state, insist=insist)
            # The strategy may want more of these on a worker that Dask counts as full.
            instant = decision is not None and self._described is not None and self._described[1].is_instant
            if decision is STOCK and (decision := self.seam.dask_choice(state)) is not None:
                self._left_to_dask.add(state)
            if decision is not None:
                self._lanes.discard(state)
                self.seam.dispatch(state, decision, stimulus_id)
            return decision is not None

        self._lanes.offer(take, self._idle if insist else lambda: instant or self._has_free_slot(), refusals)
        if not insist and self._lanes and self._idle():
            self.roster.current()
            everyone_runs = len(self.roster.running) == len(self.roster.expected())
            if everyone_runs or monotonic() - self._progress_at > PATIENCE_SECONDS:
                self.retry(stimulus_id=stimulus_id, refusals=refusals, insist=True)

    def tick(self, interval_seconds: float) -> None:
        self.roster.read_heartbeats()
        self.balancer.recall_from_paused()
        self.retry(stimulus_id="ballast-timer", refusals=REFUSALS_ON_TIMER)
        if self._lanes and any(worker.assigned < worker.threads for worker in self.roster.current()):

            def note(state: TaskState) -> bool:
                self.waits[state.prefix.name, self._reason(state)] += interval_seconds
                return False

            self._lanes.offer(note, lambda: True, refusals=1)

    def thieves(self, state: TaskState, allowed: set[WorkerState] | None) -> set[WorkerState] | None:
        if _pin(state):
            return set()
        if state in self._left_to_dask or not self.governs(state.key):
            return allowed
        task = self._describe(state)
        idle = self._scheduler.idle.values()
        try:
            return {
                thief
                for thief in (idle if allowed is None else allowed.intersection(idle))
                if self._strategy.may_steal(task, self.roster.accounts[thief].worker)
            }
        except Exception as error:
            self.failed(error, state)
            return set()
        finally:
            self._described = None

    def piece_workers(self, partitions: int, piece_bytes: int | None) -> list[str] | None:
        """The addresses over which Dask deals a shuffle's outputs or scattered data, repeated by weight."""
        if not self.roster.current():
            return None
        present = [worker for worker in self.roster.expected() if worker.name in self.roster.states]
        try:
            shares = self._strategy.shares(piece_bytes, present)
            if not shares:
                return None
            even = len(set(shares.values())) == 1
            counts = dict.fromkeys(shares, 1) if even else apportion(shares, min(partitions, 1000))
            return [self.roster.states[name].address for name, count in counts.items() for _ in range(count)]
        except Exception as error:
            self.failed(error, None)
            raise

    def table(self, homes: Sequence[str], demand: Demand) -> Table | None:
        self.roster.read_heartbeats()
        try:
            return self._strategy.table(homes, self.roster.expected(), demand)
        except Exception as error:
            self.failed(error, None)
            raise

    def failed(self, error: Exception, state: TaskState | None) -> None:
        detail = f"strategy {self._strategy.name} raised {error!r}"
        if self._report_once("strategy-error", state, detail, type(error).__name__):
            logger.error(detail, exc_info=error)

    def _decide(self, state: TaskState, arriving: bool = False, insist: bool = False) -> Decision:
        """Never raises: an exception in a transition would cost the cluster a healthy worker."""
        if not self.governs(state.key):
            return STOCK
        try:
            task = self._describe(state)
            if (pin := _pin(state)) is not None:
                return self._pinned(pin, insist)
            restricted = state.worker_restrictions or state.host_restrictions or state.resource_restrictions
            if restricted or state.actor:
                return self._decide_now(state, task)
            if state.key in self.needs.suspects or not self.roster.running:
                return None
            if arriving and self._lanes.has_before(self._lane(state, task), state.priority):
                return None
            name = self._strategy.choose(task, self.roster.running)
            if name is None and insist:
                name = self._strategy.insist(task, self.roster.running)
                detail = "nothing else could run, so it was placed although its strategy would wait"
                self._report_once("forced", state, detail, task.prefix)
            return None if name is None else self._worker(name, self.roster.running)
        except TaskTooLarge:
            detail = (
                f"task {state.key} needs at least {size(task.certain_bytes)}, and the largest worker "
                f"that it may use has a limit of {size(task.largest_limit_bytes)} and is killed at 95% "
                "of that; split the task or add a larger worker"
            )
            self._report_once("too-large", state, detail, task.prefix)
            return MemoryError(detail)
        except Exception as error:
            self.failed(error, state)
            return error

    def _decide_now(self, state: TaskState, task: Task) -> Decision:
        """For actors and restricted tasks, which Dask's queue cannot hold."""
        allowed = self.seam.valid_workers(state)
        workers = self.roster.running if allowed is None else self.roster.among(allowed)
        if not workers or (allowed is not None and len(allowed) == 1 and not task.certain_bytes):
            return STOCK
        if len(self.roster.running) == len(self.roster.expected()):
            task.largest_limit_bytes = max(worker.memory_limit_bytes for worker in workers)
        task.root = False
        task.home = _home(task, workers)
        return self._worker(self._strategy.choose(task, workers) or self._strategy.insist(task, workers), workers)

    def _pinned(self, name: str, insist: bool) -> Decision:
        state = self.roster.states.get(name)
        if state in self._scheduler.running:
            return state
        expected = any(worker.name == name for worker in self.roster.expected())
        if (expected and not insist) or not self.roster.running:
            return None
        return self.roster.states[max(self.roster.running, key=lambda worker: worker.available_bytes).name]

    def _worker(self, name: str, offered: Sequence[Worker]) -> Decision:
        if name == Strategy.DASK:
            return STOCK
        state = self.roster.states.get(name) if isinstance(name, str) else None
        if state is None:
            raise ValueError(f"choose() must return the name of a worker or None, and returned {name!r}")
        # Restrictions and pauses win over a strategy that names a worker it was not offered.
        allowed = state in self._scheduler.running if offered is self.roster.running else (
            self.roster.accounts[state].worker in offered
        )  # fmt: skip
        return state if allowed else STOCK

    def _describe(self, state: TaskState) -> Task:
        workers = self.roster.current()
        task = self.needs.describe(state, root=self._scheduler.is_rootish(state))
        task.home = _home(task, workers)
        task.largest_limit_bytes = self.roster.largest_limit_bytes
        task.stalled_seconds = monotonic() - self._progress_at
        if task.stalled_seconds > STANDSTILL_SECONDS:
            busy = [worker for worker in workers if worker.assigned]
            # Tasks that use no CPU for this long may be waiting for the very task that is held back.
            blocked = task.stalled_seconds > 6 * STANDSTILL_SECONDS and all(w.cpu_percent < 15 for w in busy)
            task.standstill_bytes = 0 if blocked else max((worker.unmanaged_bytes for worker in busy), default=0)
        self._described = (state, task)
        return task

    def _last_description(self, state: TaskState) -> Task:
        described = self._described
        task = described[1] if described and described[0] is state else self._describe(state)
        self._described = None
        return task

    def _lane(self, state: TaskState, task: Task) -> Hashable:
        apart = state.key if state.key in self.needs.suspects or task.killed_limit_bytes else None
        return task.prefix, task.home, size_class(task.input_bytes), task.certain_bytes, _pin(state), apart

    def _reason(self, state: TaskState) -> str:
        if _pin(state) or len(self.roster.running) < len(self.roster.expected()):
            return "a worker was paused or restarting"
        if self._strategy.name != "adaptive":
            return "the strategy wanted a worker that was busy"
        if self._last_description(state).peak_bytes is None:
            return "its kind had not been measured yet"
        return "it did not fit on the idle workers"

    def _has_free_slot(self) -> bool:
        return bool(self._scheduler.idle_task_count)

    def _idle(self) -> bool:
        running = self._scheduler.running
        return bool(running) and not any(len(state.processing) > len(state.long_running) for state in running)

    def _report_once(self, kind: str, state: TaskState | None, detail: str, about: Hashable) -> bool:
        if (kind, about) in self._reported:
            return False
        self._reported.add((kind, about))
        task = None if state is None else str(state.key)
        self._scheduler.log_event(EVENT_TOPIC, {"worker": None, "kind": kind, "task": task, "detail": detail})
        return True


def _pin(state: TaskState) -> Any:
    return state.annotations.get(PIN_ANNOTATION) if state.annotations else None


def _home(task: Task, workers: Sequence[Worker]) -> str | None:
    local = task.local_bytes
    if not local:
        return None
    return max((worker.name for worker in workers if worker.name in local), key=local.__getitem__, default=None)

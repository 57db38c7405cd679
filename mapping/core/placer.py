"""Decides where and when each ready task runs, by asking a strategy.

The scheduler plugin and the simulator both drive ``Placer``, each through its own implementation of ``Cluster``.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, Generic, TypeVar

from dask_ballast.mapping.core.events import Cluster, Decision, ReadyTask
from dask_ballast.mapping.core.held_up import Rescues
from dask_ballast.mapping.core.learning import Observation, size_class
from dask_ballast.mapping.core.needs import Needs
from dask_ballast.mapping.core.priorities import Levels
from dask_ballast.mapping.core.promises import Promises
from dask_ballast.mapping.core.waiting import WaitingTasks
from dask_ballast.mapping.memory import limit_for
from dask_ballast.mapping.strategies.buckets import apportion
from dask_ballast.mapping.strategies.lookup import named
from dask_ballast.mapping.strategies.strategy import Reason, Strategy, TaskTooLarge, Wait, Worker
from dask_ballast.monitor.bounded import keep_newest
from dask_ballast.store.enums import EventKind

T = TypeVar("T", bound=Hashable)
# How long an idle cluster waits for a paused or restarting worker before a placement is forced.
PATIENCE_SECONDS = 20.0
# The most groups of waiting tasks to skip in one retry, after a task ends and on the timer. This bounds its cost.
_LOOK_PAST, _LOOK_PAST_ON_TIMER = 32, 1000
# A waiting task whose inputs exceed this share of its home's limit holds back new root tasks on that worker.
_BACKLOG_SHARE = 0.005
_FORGET_SECONDS = 2.0
_ABSENT, _BUSY = Wait(Reason.ABSENT), Wait(Reason.BUSY)


class Placer(Generic[T]):
    def __init__(self, strategy: Strategy, cluster: Cluster[T], profile: Iterable[Observation] = ()) -> None:
        self.strategy, self._cluster = strategy, cluster
        self.needs = Needs(profile)
        self.waiting: WaitingTasks[T] = WaitingTasks()
        # Tasks that were on a worker that has just died, until it is known which were running.
        self.suspects: set[T] = set()
        # Seconds for which a kind waited beside an idle thread, by reason.
        self.waits: defaultdict[tuple[str, Reason], float] = defaultdict(float)
        self._promises = Promises()
        self._backlog: dict[T, Worker] = {}
        self._left_to_dask: set[T] = set()
        self._reserved: dict[T, Worker] = {}
        self._rescues = Rescues()
        # User priorities: of all waiting or assigned tasks, and of the waiting tasks that Dask would not have queued.
        self._live, self._delayed = Levels(), Levels()
        self._large_since: dict[str, tuple[float, float]] = {}
        self._reported: dict[Hashable, None] = {}
        self._progress_at = cluster.now()
        # Cached so that ``held`` or ``placed`` need not describe again the task that was just decided.
        self._last_description: tuple[T, ReadyTask] | None = None
        self._wait_reason = Reason.BUSY

    def ready(self, item: T) -> Decision:
        if not self.waiting and self._cluster.is_idle():
            self._progress_at = self._cluster.now()
        decision = self._decide(item, self._describe(item), arriving=True)
        self._wait_reason = decision.reason if isinstance(decision, Wait) else Reason.BUSY
        return decision

    def held(self, item: T) -> None:
        task = self._take_description(item)
        self._rescues.waiting_since[item] = self._cluster.now()
        self.waiting.add(item, self._group(item, task), task.priority)
        self.waiting.note(item, self._wait_reason)
        self._live.add(item, task.user_priority)
        if not task.queueable:
            self._delayed.add(item, task.user_priority)
        if task.home is not None and not task.root:
            home = self._cluster.accounts[task.home].worker
            if task.input_bytes >= _BACKLOG_SHARE * home.memory_limit_bytes:
                home.backlog += 1
                self._backlog[item] = home

    def withdrawn(self, item: T) -> None:
        self.waiting.discard(item)
        self._live.discard(item)
        self._delayed.discard(item)
        self._rescues.waiting_since.pop(item, None)
        self._reserve_room(item, None)
        if home := self._backlog.pop(item, None):
            home.backlog -= 1

    def placed(self, item: T, worker: str, fetch_bytes: int, seconds: float, by_dask: bool) -> ReadyTask | None:
        """Reserve the task's memory on the worker, and return the task. None under a strategy that does not learn."""
        task = self._take_description(item)
        now = self._progress_at = self._cluster.now()
        if by_dask:
            self._left_to_dask.add(item)
        self._live.add(item, task.user_priority)
        if not (self.strategy.learns and (account := self._cluster.accounts.get(worker))):
            return None
        self._promises.promise(item, task, account, fetch_bytes, seconds, now)
        return task

    def ended(self, item: T) -> None:
        """The task has left its worker, for whatever reason."""
        self._progress_at = self._cluster.now()
        self._left_to_dask.discard(item)
        self._live.discard(item)
        self._promises.release(item)

    def measured(self, seen: Observation, function: Hashable) -> None:
        self.needs.learn(seen, function)
        self._promises.measured(seen.prefix, self._describe)
        self._last_description = None

    def stranded(self, item: T, seconds: float) -> str | None:
        """Another worker for a task that has not started because every thread of its worker is held up."""
        task, self._last_description = self._describe(item), None
        if task.pin is not None or item in self._left_to_dask:
            return None
        workers = self._cluster.running if task.allowed is None else task.allowed
        # Dask would steal the task whatever its need. Only a strategy that guards memory has a reason to wait.
        waited = seconds if self.strategy.guards else math.inf
        return self._rescue(item, task, workers, waited)

    def wanted_limit_bytes(self, item: T) -> int:
        """The smallest memory limit that may suffice for a task that waits for a larger worker."""
        task, self._last_description = self._describe(item), None
        need = max(task.certain_bytes, task.input_bytes + (task.peak_bytes or 0) + task.output_bytes)
        idle = min((worker.unmanaged_bytes - worker.passing_bytes for worker in self._cluster.running), default=0)
        return max(task.killed_limit_bytes + 1, limit_for(need + idle))

    def forgotten(self, item: T) -> None:
        self.needs.lessons.pop(item, None)
        self._rescues.forget(item)
        self.suspects.discard(item)

    def tick(self, seconds: float) -> None:
        for account in self._cluster.accounts.values() if self.strategy.learns else ():
            account.end_trials(self._cluster.now())
        waits = self.retry(_LOOK_PAST_ON_TIMER)
        if waits and any(worker.assigned < worker.threads for worker in self._cluster.running):
            for wait in waits:
                self.waits[wait] += seconds
            keep_newest(self.waits)

    def retry(self, look_past: int = _LOOK_PAST, insist: bool = False) -> list[tuple[str, Reason]]:
        """Offer the waiting tasks again. Returns the kinds that still wait, and why."""
        cluster, batching = self._cluster, False
        waits: list[tuple[str, Reason]] = []

        def take(item: T) -> bool:
            nonlocal batching
            decision = self._decide(item, task := self._describe(item), insist=insist)
            if isinstance(decision, Wait):
                waits.append((task.prefix, decision.reason))
                self.waiting.note(item, decision.reason)
            taken = not isinstance(decision, Wait) and cluster.carry_out(item, decision)
            # The strategy may send more tasks of this kind to a worker that Dask counts as full.
            batching, self._last_description = taken and (task.is_instant or task.batch_size > 1), None
            return taken

        def should_continue() -> bool:
            return batching or cluster.has_free_slot() or self.is_overtaken()

        if self.waiting:
            self.waiting.offer(take, cluster.is_idle if insist else should_continue, look_past)
        if not insist and self.waiting and cluster.is_idle():
            everyone_runs = len(cluster.running) == len(cluster.expected)
            if everyone_runs or cluster.now() - self._progress_at > PATIENCE_SECONDS:
                self.retry(look_past, insist=True)
        return waits

    def is_overtaken(self) -> bool:
        """Whether a task waits that Dask would have sent, and one of lower priority is about to start before it."""
        return self._delayed.outranks(self._live)

    def is_left_to_dask(self, item: T) -> bool:
        return item in self._left_to_dask

    def thieves(self, item: T, idle: Iterable[Worker]) -> list[Worker]:
        """The idle workers to which Dask's work stealing may move a placed task."""
        if item in self._left_to_dask:
            return list(idle)
        task, self._last_description = self._describe(item), None
        try:
            return [worker for worker in idle if task.pin is None and self.strategy.may_steal(task, worker)]
        except Exception as error:
            self.failed(error, item)
            return []

    def deal(self, pieces: int, piece_bytes: int | None, workers: Sequence[Worker]) -> list[str]:
        """The workers for a shuffle's outputs or for scattered data, repeated by weight. Empty leaves it to Dask."""
        shares = self.strategy.shares(piece_bytes, workers) or {}
        counts = apportion(shares, min(pieces, 1000)) if len(set(shares.values())) > 1 else dict.fromkeys(shares, 1)
        return [name for name, count in counts.items() for _ in range(count)]

    def failed(self, error: Exception, item: T | None) -> None:
        detail = f"strategy {self.strategy.name} raised {error!r}"
        self._report_once(EventKind.STRATEGY_ERROR, type(error).__name__, item, detail, error)

    def _decide(self, item: T, task: ReadyTask, arriving: bool = False, insist: bool = False) -> Decision:
        """Never raises: an exception in a transition would cost the cluster a healthy worker."""
        workers = self._cluster.running
        try:
            if task.foreign:
                return Strategy.DASK
            if task.pin is not None:
                return self._pinned(task.pin, insist)
            if task.allowed is not None:
                return self._restricted(task, task.allowed)
            if item in self.suspects or not workers:
                return _ABSENT
            if self._awaits_larger(task, workers):
                return _ABSENT if task.killed_limit_bytes < task.largest_limit_bytes else Wait(Reason.LARGER)
            if self._needs_new_worker(task):
                return Wait(Reason.LARGER)
            if arriving and self.waiting and self._is_behind(item, task):
                return Wait(Reason.QUEUE)
            return self._choose(item, task, workers, insist)
        except TaskTooLarge:
            if (decision := self._too_large(item, task)) is not None:
                return decision
            task.certain_bytes = 0
            return self._decide(item, task, arriving, insist)
        except Exception as error:
            self.failed(error, item)
            return error

    def _is_behind(self, item: T, task: ReadyTask) -> bool:
        if self._delayed.any_above(task.user_priority):
            return True
        return self.waiting.has_before(self._group(item, task), task.priority) and not self._is_urgent(task)

    def _is_urgent(self, task: ReadyTask) -> bool:
        return not task.queueable and self._live.any_below(task.user_priority)

    def _choose(self, item: T, task: ReadyTask, workers: Sequence[Worker], insist: bool) -> Decision:
        self._reserve_room(item, None)
        choice = self.strategy.choose(task, workers)
        if choice is not None and not isinstance(choice, Wait):
            return self._checked(choice, workers)
        if insist:
            detail = "nothing else could run, so it was placed although its strategy would wait"
            self._report_once(EventKind.FORCED, task.prefix, item, detail)
        if insist or self._is_urgent(task):
            return self._checked(self.strategy.insist(task, workers), workers)
        wait, cluster = _BUSY if choice is None else choice, self._cluster
        awaited = cluster.accounts[wait.worker].worker if wait.worker else None
        if cluster.any_held_up and (awaited is None or awaited.held_up):
            waited = cluster.now() - self._rescues.waiting_since.get(item, cluster.now())
            if name := self._rescue(item, task, workers, waited):
                return name
        if awaited and wait.reason == Reason.ROOM and not awaited.held_up:
            self._reserve_room(item, awaited, task.priority)
        return wait

    def _reserve_room(self, item: T, worker: Worker | None, priority: Any = None) -> None:
        """Reserve the worker's memory for the task, so that lower-priority tasks cannot take it. None cancels that."""
        if self._reserved and (before := self._reserved.pop(item, None)):
            before.kept_for = None
        if worker and (worker.kept_for is None or priority < worker.kept_for):
            self._reserved = {other: kept for other, kept in self._reserved.items() if kept is not worker}
            self._reserved[item], worker.kept_for = worker, priority

    def _rescue(self, item: T, task: ReadyTask, workers: Sequence[Worker], waited: float) -> str | None:
        if name := self._rescues.worker_for(item, task, workers, self._cluster.now(), waited):
            detail = "a running task seemed to wait for another, so it was placed although its strategy would wait"
            self._report_once(EventKind.FORCED, task.prefix, item, detail)
        return name

    def _awaits_larger(self, task: ReadyTask, workers: Sequence[Worker]) -> bool:
        """Whether the task has killed a worker, and a larger one is expected but not running."""
        coming = max(task.largest_limit_bytes, self._cluster.coming_limit_bytes)
        too_small = task.killed_limit_bytes
        return 0 < too_small < coming and all(worker.memory_limit_bytes <= too_small for worker in workers)

    def _needs_new_worker(self, task: ReadyTask) -> bool:
        """Whether the task would overflow on every worker, and the cluster can start one on which it would not."""
        coming = self._cluster.offered_limit_bytes
        if not (self.strategy.guards and coming > task.largest_limit_bytes):
            return False
        need = task.input_bytes + (task.peak_bytes or 0) + task.output_bytes
        return task.largest_limit_bytes < limit_for(need) <= coming

    def _too_large(self, item: T, task: ReadyTask) -> Decision | None:
        """Wait for a larger worker, or fail the task. None if the task should run anyway, and overflow."""
        now, patience = self._cluster.now(), self._cluster.worker_wait_seconds
        largest = [w for w in self._cluster.expected if w.memory_limit_bytes == task.largest_limit_bytes]
        overflow = max((worker.thresholds.overflow_bytes for worker in largest), default=0)
        facts = self.needs.why_too_large(item, task, overflow)
        # Tasks with one prefix share a deadline. It restarts after ``_FORGET_SECONDS`` without such a task.
        since, asked = self._large_since.get(task.prefix, (now, now))
        since = now if now - asked > _FORGET_SECONDS else since
        self._large_since[task.prefix] = (since, now)
        keep_newest(self._large_since)
        coming = self._cluster.coming_limit_bytes >= limit_for(task.certain_bytes)
        if task.allowed is None and (coming or (task.declared_bytes and now - since < patience)):
            how = "for a larger one" if coming else f"up to {patience:g} s for a larger one (ballast.worker-wait)"
            detail = f"{facts}; it waits {how}"
            self._report_once(EventKind.HELD, (task.prefix, since), item, detail)
            return Wait(Reason.LARGER)
        untried = task.killed_limit_bytes < task.largest_limit_bytes
        if overflow and untried and 0 < task.certain_bytes <= task.largest_limit_bytes + overflow:
            return None
        more = "raise ballast.overflow-limit or free some disk" if overflow else "let workers overflow to disk"
        detail = f"{facts}; split the task or add a larger worker{f', or {more}' * self.strategy.guards}"
        self._report_once(EventKind.TOO_LARGE, task.prefix, item, detail)
        self.needs.lessons.pop(item, None)  # the user may retry it on a larger cluster
        return MemoryError(detail)

    def _restricted(self, task: ReadyTask, workers: Sequence[Worker]) -> str:
        if task.fallback is not None:
            workers = self._fallback_workers(task, workers, task.fallback)
        # Dask spreads actors by count, which is a better guide than the memory that their constructors take.
        plain = not (task.certain_bytes or task.killed_limit_bytes)
        if not workers or (plain and (task.actor or (len(workers) == 1 and task.fallback is None))):
            return Strategy.DASK
        if len(self._cluster.running) == len(self._cluster.expected):
            task.largest_limit_bytes = max(worker.memory_limit_bytes for worker in workers)
        return self._checked(self.strategy.choose(task, workers) or self.strategy.insist(task, workers), workers)

    def _fallback_workers(
        self, task: ReadyTask, preferred: Sequence[Worker], others: Sequence[Worker]
    ) -> Sequence[Worker]:
        """The workers for a loosely restricted task that fits on no preferred worker.

        Empty leaves the task to Dask, which may also steal it.
        """

        def holds(worker: Worker) -> bool:
            limit = worker.memory_limit_bytes
            return limit > task.killed_limit_bytes and worker.load(task).fits_alone(limit, worker.thresholds)

        fits = any(map(holds, preferred)) if preferred else all(map(holds, others))
        return () if fits or not self.strategy.guards else others

    def _pinned(self, name: str, insist: bool) -> Decision:
        running = self._cluster.running
        if named(running, [name]):
            return name
        if not running or (not insist and named(self._cluster.expected, [name])):
            return _ABSENT
        return max(running, key=lambda worker: worker.available_bytes).name

    def _checked(self, name: object, offered: Sequence[Worker]) -> str:
        if not isinstance(name, str) or not (name == Strategy.DASK or name in self._cluster.accounts):
            raise ValueError(f"choose() must return the name of a worker or None, and returned {name!r}")
        # Restrictions and pauses win over a strategy that names a worker it was not offered.
        return name if name != Strategy.DASK and named(offered, [name]) else Strategy.DASK

    def _describe(self, item: T) -> ReadyTask:
        cluster = self._cluster
        task = cluster.describe(item)
        if local := task.local_bytes:
            holders = named(cluster.running if task.allowed is None else task.allowed, local)
            task.home = max((worker.name for worker in holders), key=local.__getitem__, default=None)
        task.root = task.allowed is None and (task.root or not local)
        task.largest_limit_bytes = cluster.largest_limit_bytes
        task.stalled_seconds = cluster.now() - self._progress_at
        if self.strategy.learns:
            self.needs.fill_in(item, task)
        if cluster.any_held_up:
            task.standstill_bytes = max((w.unmanaged_bytes for w in cluster.running if w.assigned), default=0)
        self._last_description = (item, task)
        return task

    def _take_description(self, item: T) -> ReadyTask:
        task = (
            self._last_description[1]
            if self._last_description and self._last_description[0] is item
            else self._describe(item)
        )
        self._last_description = None
        return task

    def _group(self, item: T, task: ReadyTask) -> Hashable:
        """The key of the task's wait group. If the first task of a group must wait, the others are not tried."""
        unique = item if item in self.suspects or item in self.needs.lessons else None
        allowed = None if task.allowed is None else tuple(task.allowed)
        kind = (task.prefix, task.code, size_class(task.input_bytes))
        return kind, task.home, task.queueable, task.certain_bytes, task.pin, allowed, unique

    def _report_once(
        self, kind: EventKind, about: Hashable, item: T | None, detail: str, error: Exception | None = None
    ) -> None:
        if (kind, about) not in self._reported:
            self._reported[kind, about] = None
            keep_newest(self._reported)
            self._cluster.report(kind, item, detail, error)

"""The placement core: events in, decisions out. The scheduler plugin and the simulator are its two adapters."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Generic, TypeVar

from dask_ballast.mapping.core.events import Cluster, Decision, Ready
from dask_ballast.mapping.core.learning import Observation, size_class
from dask_ballast.mapping.core.needs import Needs
from dask_ballast.mapping.core.promises import Promises
from dask_ballast.mapping.core.waiting import WaitingTasks
from dask_ballast.mapping.strategies.buckets import apportion
from dask_ballast.mapping.strategies.lookup import named
from dask_ballast.mapping.strategies.strategy import Reason, Strategy, TaskTooLarge, Wait, Worker
from dask_ballast.store.enums import EventKind
from dask_ballast.store.units import size

T = TypeVar("T", bound=Hashable)
# How long the whole cluster may stand still for a worker that is paused or restarting.
PATIENCE_SECONDS = 20.0
# After this long without a start or an end, what the running tasks use counts as evidence.
STANDSTILL_SECONDS = 10.0
# Groups of waiting tasks looked past after a task ends, and on the timer. The bound keeps a decision's cost level.
_LOOK_PAST, _LOOK_PAST_ON_TIMER = 32, 1000
# Inputs of this share of their home's limit hold back new root tasks there while their task waits.
_BACKLOG_SHARE = 0.005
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
        self._reported: set[Hashable] = set()
        self._progress_at = cluster.now()
        # The last description, which serves again for the event that follows its decision.
        self._last: tuple[T, Ready] | None = None

    def ready(self, item: T) -> Decision:
        if not self.waiting and self._cluster.is_idle():
            self._progress_at = self._cluster.now()
        return self._decide(item, self._describe(item), arriving=True)

    def held(self, item: T) -> None:
        task = self._described(item)
        self.waiting.add(item, self._group(item, task), task.priority)
        if task.home is not None and not task.root:
            home = self._cluster.accounts[task.home].worker
            if task.input_bytes >= _BACKLOG_SHARE * home.memory_limit_bytes:
                home.backlog += 1
                self._backlog[item] = home

    def withdrawn(self, item: T) -> None:
        self.waiting.discard(item)
        if home := self._backlog.pop(item, None):
            home.backlog -= 1

    def placed(self, item: T, worker: str, fetch_bytes: int, seconds: float, by_dask: bool) -> None:
        now = self._progress_at = self._cluster.now()
        if by_dask:
            self._left_to_dask.add(item)
        if self.strategy.learns and (account := self._cluster.accounts.get(worker)):
            self._promises.promise(item, self._described(item), account, fetch_bytes, seconds, now)
        self._last = None

    def ended(self, item: T) -> None:
        """It is no longer on its worker, for whatever reason."""
        self._progress_at = self._cluster.now()
        self._left_to_dask.discard(item)
        self._promises.release(item)

    def measured(self, seen: Observation, function: Hashable) -> None:
        self.needs.learn(seen, function)
        self._promises.measured(seen.prefix, self._describe)
        self._last = None

    def forgotten(self, item: T) -> None:
        self.needs.killers.pop(item, None)
        self.suspects.discard(item)

    def tick(self, seconds: float) -> None:
        for account in self._cluster.accounts.values() if self.strategy.learns else ():
            account.end_trials(self._cluster.now())
        waits = self.retry(_LOOK_PAST_ON_TIMER)
        if waits and any(worker.assigned < worker.threads for worker in self._cluster.running):
            for wait in waits:
                self.waits[wait] += seconds

    def retry(self, look_past: int = _LOOK_PAST, insist: bool = False) -> list[tuple[str, Reason]]:
        """Offer the waiting tasks again. Returns the kinds that still wait, and why."""
        cluster, instant = self._cluster, False
        waits: list[tuple[str, Reason]] = []

        def take(item: T) -> bool:
            nonlocal instant
            decision = self._decide(item, task := self._describe(item), insist=insist)
            if isinstance(decision, Wait):
                waits.append((task.prefix, decision.reason))
            taken = not isinstance(decision, Wait) and cluster.carry_out(item, decision)
            # The strategy may want more of these on a worker that Dask counts as full.
            instant, self._last = taken and task.is_instant, None
            return taken

        if self.waiting:
            self.waiting.offer(
                take, cluster.is_idle if insist else lambda: instant or cluster.has_free_slot(), look_past
            )
        if not insist and self.waiting and cluster.is_idle():
            everyone_runs = len(cluster.running) == len(cluster.expected)
            if everyone_runs or cluster.now() - self._progress_at > PATIENCE_SECONDS:
                self.retry(look_past, insist=True)
        return waits

    def is_left_to_dask(self, item: T) -> bool:
        return item in self._left_to_dask

    def thieves(self, item: T, idle: Iterable[Worker]) -> list[Worker]:
        """Those to which Dask's work stealing may move a placed task."""
        if item in self._left_to_dask:
            return list(idle)
        task, self._last = self._describe(item), None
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

    def _decide(self, item: T, task: Ready, arriving: bool = False, insist: bool = False) -> Decision:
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
            if arriving and self.waiting and self.waiting.has_before(self._group(item, task), task.priority):
                return Wait(Reason.QUEUE)
            choice = self.strategy.choose(task, workers)
            if choice is not None and not isinstance(choice, Wait):
                return self._checked(choice, workers)
            if not insist:
                return choice if choice is not None else _BUSY
            detail = "nothing else could run, so it was placed although its strategy would wait"
            self._report_once(EventKind.FORCED, task.prefix, item, detail)
            return self._checked(self.strategy.insist(task, workers), workers)
        except TaskTooLarge:
            detail = (
                f"task {task.key} needs at least {size(task.certain_bytes)}, and the largest worker "
                f"that it may use has a limit of {size(task.largest_limit_bytes)} and is killed at 95% "
                "of that; split the task or add a larger worker"
            )
            self._report_once(EventKind.TOO_LARGE, task.prefix, item, detail)
            return MemoryError(detail)
        except Exception as error:
            self.failed(error, item)
            return error

    def _restricted(self, task: Ready, workers: Sequence[Worker]) -> str:
        if not workers or (len(workers) == 1 and not task.certain_bytes):
            return Strategy.DASK
        if len(self._cluster.running) == len(self._cluster.expected):
            task.largest_limit_bytes = max(worker.memory_limit_bytes for worker in workers)
        return self._checked(self.strategy.choose(task, workers) or self.strategy.insist(task, workers), workers)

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

    def _describe(self, item: T) -> Ready:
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
        if task.stalled_seconds > STANDSTILL_SECONDS:
            busy = [worker for worker in cluster.running if worker.assigned]
            # Tasks that use no CPU for this long may be waiting for the very task that is held back.
            blocked = task.stalled_seconds > 6 * STANDSTILL_SECONDS and all(w.cpu_percent < 15 for w in busy)
            task.standstill_bytes = 0 if blocked else max((worker.unmanaged_bytes for worker in busy), default=0)
        self._last = (item, task)
        return task

    def _described(self, item: T) -> Ready:
        task = self._last[1] if self._last and self._last[0] is item else self._describe(item)
        self._last = None
        return task

    def _group(self, item: T, task: Ready) -> Hashable:
        """Tasks of one group are so alike that the first one's wait speaks for all."""
        apart = item if item in self.suspects or task.killed_limit_bytes else None
        allowed = None if task.allowed is None else tuple(task.allowed)
        return task.prefix, task.home, size_class(task.input_bytes), task.certain_bytes, task.pin, allowed, apart

    def _report_once(
        self, kind: EventKind, about: Hashable, item: T | None, detail: str, error: Exception | None = None
    ) -> None:
        if (kind, about) not in self._reported:
            self._reported.add((kind, about))
            self._cluster.report(kind, item, detail, error)

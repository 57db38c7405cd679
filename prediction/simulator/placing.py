"""Asks a real strategy about simulated tasks, as the placement plugin asks it about Dask's."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

from dask_ballast.mapping.core.learning import NEARLY_EMPTY, Knowledge, Observation, size_class
from dask_ballast.mapping.core.promises import Promises
from dask_ballast.mapping.core.waiting import BACKLOG_SHARE, REFUSALS, REFUSALS_ON_TIMER, WaitingTasks
from dask_ballast.mapping.strategies.baselines import Dask
from dask_ballast.mapping.strategies.buckets import apportion
from dask_ballast.mapping.strategies.lookup import Indexed, by_name
from dask_ballast.mapping.strategies.strategy import Strategy, Task, TaskTooLarge, Worker
from dask_ballast.prediction.simulator.clock import Clock
from dask_ballast.prediction.simulator.dask_rules import DaskRules
from dask_ballast.prediction.simulator.job import Shuffle, Unfinished, Work
from dask_ballast.prediction.simulator.node import Node


class Placing:
    def __init__(
        self,
        strategy: Strategy,
        nodes: dict[str, Node],
        stock: DaskRules,
        clock: Clock,
        assign: Callable[[Work, Node], None],
    ) -> None:
        self.strategy, self._nodes, self._stock, self._clock, self._assign = strategy, nodes, stock, clock, assign
        self._passive = type(strategy) is Dask
        self.lanes: WaitingTasks[Work] = WaitingTasks()
        self._ledger, self._knowledge = Promises(), Knowledge()
        self._backlog: dict[Work, Worker] = {}
        self._killers: dict[Work, tuple[int, int]] = {}
        self._left_to_dask: set[Work] = set()
        self._progress_at = 0.0
        self._instant = False
        self.busy = 0
        self.roll_call()

    def roll_call(self) -> None:
        self.expected = sorted((node.worker for node in self._nodes.values()), key=by_name)
        alive = [worker for worker in self.expected if self._nodes[worker.name].alive]
        self.running = Indexed(alive, lambda: [node.worker for node in self._stock.open])
        self._largest_bytes = max(worker.memory_limit_bytes for worker in self.expected)

    def arrive(self, work: Work) -> None:
        if work.shuffle and not work.shuffle.shares:
            self._choose_outputs(work.shuffle)
        task = self._describe(work)
        lane = self._lane(work, task)
        if (self.lanes and self.lanes.has_before(lane, work.priority)) or not self._place(work, task):
            self.lanes.add(work, lane, work.priority)
            if task and task.home and not task.root:
                home = self._nodes[task.home].worker
                if task.input_bytes >= BACKLOG_SHARE * home.memory_limit_bytes:
                    home.backlog += 1
                    self._backlog[work] = home

    def withdraw(self, work: Work) -> None:
        self.lanes.discard(work)
        if home := self._backlog.pop(work, None):
            home.backlog -= 1

    def retry(self, refusals: int = REFUSALS) -> None:
        if self.lanes:
            self._instant = False
            self.lanes.offer(lambda work: self._place(work, self._describe(work)), self._has_free_slot, refusals)
        if self.lanes and not self.busy and len(self.running) == len(self.expected):
            self.lanes.offer(lambda work: self._place(work, self._describe(work), True), self._is_still, refusals)

    def tick(self) -> None:
        if self.strategy.learns:
            for node in self._nodes.values():
                node.account.end_trials(self._clock.now)
        self.retry(REFUSALS_ON_TIMER)

    def steal(self, unassign: Callable[[Work], None]) -> None:
        def may_steal(work: Work, thief: Node) -> bool:
            task = None if work in self._left_to_dask else self._describe(work)
            return task is None or self.strategy.may_steal(task, thief.worker)

        for work, thief in self._stock.steals(may_steal):
            unassign(work)
            self._give(work, self._describe(work), thief)

    def left(self, work: Work) -> None:
        self._progress_at = self._clock.now
        self._left_to_dask.discard(work)
        self._ledger.release(work)

    def finished(self, work: Work, shared: bool) -> None:
        if self.strategy.learns:
            self._knowledge.learn(
                Observation(work.prefix, work.input_bytes, work.need_bytes, work.output_bytes, shared)
            )
            self._ledger.measured(work.prefix, self._describe)

    def killed(self, node: Node) -> None:
        limit, alone = node.worker.memory_limit_bytes, len(node.running) == 1
        for work, taken in node.running.items():
            proven = alone and not work.shuffle and node.worker.held_bytes - work.input_bytes < NEARLY_EMPTY * limit
            self._killers[work] = max(self._killers.get(work, (0, 0)), (limit, limit * proven))
            self._knowledge.learn(Observation(work.prefix, work.input_bytes, taken, 0, not alone))

    def _place(self, work: Work, task: Task | None, insist: bool = False) -> bool:
        self._instant = False
        allowed = [self._nodes[name] for name in work.on if self._nodes[name].alive]
        if (work.on and not allowed) or not self.running:
            return False
        name: str | None = Strategy.DASK
        if task and len(allowed) != 1:
            workers = sorted([node.worker for node in allowed], key=by_name) or self.running
            try:
                name = self.strategy.choose(task, workers)
            except TaskTooLarge:
                raise Unfinished(f"a task of the kind {work.prefix} fits no worker") from None
            if name is None and (insist or allowed):
                name = self.strategy.insist(task, workers)
        node = self._stock.choose(work, allowed) if name == Strategy.DASK else self._nodes.get(name or "")
        if node is None or not node.alive:
            return False
        if task and name == Strategy.DASK:
            self._left_to_dask.add(work)
        self._instant = task is not None and task.is_instant
        self.withdraw(work)
        self._give(work, task, node)
        return True

    def _give(self, work: Work, task: Task | None, node: Node) -> None:
        self._progress_at = self._clock.now
        if task and self.strategy.learns:
            fetch = sum([n.output_bytes for n in work.needs if n not in node.memory and n not in node.coming])
            seconds = self._stock.expected_seconds(work.prefix)
            # Under the task itself: recorded keys may repeat.
            task.key = work
            self._ledger.promise(task, node.account, fetch, seconds, self._clock.now)
        if work.shuffle and work.shuffle.barrier in work.dependents:
            size, shares = work.input_bytes, work.shuffle.shares
            work.exchanges = [(node.name, to, int(size * share)) for to, share in shares.items() if to != node.name]
        self._assign(work, node)

    def _describe(self, work: Work) -> Task | None:
        if self._passive or (len(work.on) == 1 and not self.strategy.learns):
            return None
        local: dict[str, int] = {}
        for need in work.needs:
            for node in need.holders:
                local[node.name] = local.get(node.name, 0) + need.output_bytes
        task = Task(work.key or work.priority, work.prefix, work.input_bytes, local)
        task.home = max(sorted(local), key=local.__getitem__, default=None)
        task.root = not work.on and (not local or self._stock.is_root(work))
        task.largest_limit_bytes, task.bytes_per_second = self._largest_bytes, self._stock.bytes_per_second
        task.stalled_seconds = self._clock.now - self._progress_at
        if len(work.on) > 1:
            task.largest_limit_bytes = max(self._nodes[name].worker.memory_limit_bytes for name in work.on)
        if self.strategy.learns:
            if estimate := self._knowledge.estimate(work.prefix, task.input_bytes):
                task.peak_bytes, task.output_bytes = estimate
                task.seconds = work.cpu_seconds + work.blocked_seconds
            if work.declared_bytes:
                task.peak_bytes = max(task.peak_bytes or 0, work.declared_bytes - task.output_bytes)
                task.certain_bytes = work.declared_bytes + task.input_bytes
            if work in self._killers:
                task.killed_limit_bytes, certain = self._killers[work]
                task.certain_bytes = max(task.certain_bytes, certain)
        return task

    def _lane(self, work: Work, task: Task | None) -> Hashable:
        if task is None:
            return tuple(work.on)
        apart = work if task.killed_limit_bytes else None
        return work.prefix, task.home, size_class(task.input_bytes), task.certain_bytes, tuple(work.on), apart

    def _choose_outputs(self, shuffle: Shuffle) -> None:
        """In ranges, as Dask deals them."""
        outputs, total = shuffle.outputs, sum(output.output_bytes + 1 for output in shuffle.outputs)
        names: Sequence[str] = shuffle.barrier.on or [worker.name for worker in self.running or self.expected]
        workers = [self._nodes[name].worker for name in names]
        if weights := self.strategy.shares(total // len(outputs), workers):
            even = len(set(weights.values())) == 1
            counts = dict.fromkeys(weights, 1) if even else apportion(weights, min(len(outputs), 1000))
            names = [name for name, count in counts.items() for _ in range(count)]
        for at, output in enumerate(outputs):
            output.on = (name := names[at * len(names) // len(outputs)],)
            shuffle.shares[name] = shuffle.shares.get(name, 0.0) + (output.output_bytes + 1) / total

    def _has_free_slot(self) -> bool:
        return self._instant or bool(self._stock.open)

    def _is_still(self) -> bool:
        return not self.busy

"""Tells the placement core what happens in a simulation, and carries out its decisions there."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from dask_ballast.mapping.core.events import Culprit, ReadyTask, is_used_alone
from dask_ballast.mapping.core.placer import Placer
from dask_ballast.mapping.strategies.baselines import Dask
from dask_ballast.mapping.strategies.lookup import Indexed, by_name, named
from dask_ballast.mapping.strategies.strategy import Strategy, Wait, Worker
from dask_ballast.prediction.simulator.clock import Clock
from dask_ballast.prediction.simulator.dask_rules import BYTES_PER_SECOND, DaskRules
from dask_ballast.prediction.simulator.job import Shuffle, SimulatedTask, Unfinished
from dask_ballast.prediction.simulator.node import Node
from dask_ballast.store.enums import EventKind


class SimulatorAdapter:
    def __init__(
        self,
        strategy: Strategy,
        nodes: dict[str, Node],
        dask: DaskRules,
        clock: Clock,
        assign: Callable[[SimulatedTask, Node], None],
    ) -> None:
        self.strategy, self._nodes, self._dask, self._clock, self._assign = strategy, nodes, dask, clock, assign
        self._passive = type(strategy) is Dask
        self.busy = self.coming_limit_bytes = self.offered_limit_bytes = 0
        self.worker_wait_seconds, self.any_held_up = 0.0, False
        self.roll_call()
        self.core: Placer[SimulatedTask] = Placer(strategy, self)

    def roll_call(self) -> None:
        self.accounts = {name: node.account for name, node in self._nodes.items()}
        self.expected: Sequence[Worker] = sorted((node.worker for node in self._nodes.values()), key=by_name)
        alive = [worker for worker in self.expected if self._nodes[worker.name].alive]
        self.running: Sequence[Worker] = Indexed(alive, lambda: [node.worker for node in self._dask.open])
        self.largest_limit_bytes = max(worker.memory_limit_bytes for worker in self.expected)

    def now(self) -> float:
        return self._clock.now

    def has_free_slot(self) -> bool:
        return bool(self._dask.open)

    def is_idle(self) -> bool:
        return not self.busy and bool(self.running)

    def describe(self, work: SimulatedTask) -> ReadyTask:
        local: dict[str, int] = {}
        for need in () if self._passive else work.needs:
            for node in need.holders:
                local[node.name] = local.get(node.name, 0) + need.output_bytes
        task = ReadyTask(work.key or work.priority, work.prefix, work.input_bytes, local, root=self._dask.is_root(work))
        task.priority, task.function, task.declared_bytes = work.priority, work.function, work.declared_bytes or None
        task.code = work.function
        task.used_alone = (task.root or not local) and is_used_alone(work, lambda each: each.needs)
        task.bytes_per_second, task.seconds = BYTES_PER_SECOND, self._dask.seconds.get(work.prefix)
        task.allowed = named(self.running, set(work.on)) if work.on else None
        return task

    def carry_out(self, work: SimulatedTask, decision: str | BaseException) -> bool:
        if isinstance(decision, BaseException):
            fits_nowhere = isinstance(decision, MemoryError)
            raise Unfinished(f"a task of the kind {work.prefix} fits no worker") if fits_nowhere else decision
        allowed = [self._nodes[name] for name in work.on if self._nodes[name].alive]
        by_dask = decision == Strategy.DASK
        node = self._dask.choose(work, allowed) if by_dask else self._nodes[decision]
        if node is None or (work.on and not allowed):
            return False
        self.core.withdrawn(work)
        self._give(work, node, by_dask)
        return True

    def report(self, kind: EventKind, work: SimulatedTask | None, detail: str, error: Exception | None) -> None:
        if error:
            raise error

    def arrive(self, work: SimulatedTask) -> None:
        if work.shuffle and not work.shuffle.shares:
            self._choose_outputs(work.shuffle)
        # Most simulated tasks are bound to one worker, and there is nothing to decide for those.
        bound = len(work.on) == 1 and not work.declared_bytes and work not in self.core.needs.lessons
        decision = Strategy.DASK if self._passive or bound else self.core.ready(work)
        if isinstance(decision, Wait) or not self.carry_out(work, decision):
            self.core.held(work)

    def steal(self, unassign: Callable[[SimulatedTask], None]) -> None:
        for work, thief in self._dask.steals(lambda work, thief: bool(self.core.thieves(work, [thief.worker]))):
            by_dask = self.core.is_left_to_dask(work)
            unassign(work)
            self._give(work, thief, by_dask)

    def finished(self, work: SimulatedTask, shared: bool) -> None:
        if self.strategy.learns:
            self.core.measured(work.observation(shared), work.function)

    def killed(self, node: Node) -> None:
        limit, held = node.worker.memory_limit_bytes, node.worker.held_bytes
        culprits = []
        for work, taken in node.running.items():
            others = limit if work.shuffle else held - work.input_bytes
            culprits.append(Culprit(work, work.prefix, work.input_bytes, taken, others, code=work.function))
        self.core.needs.died(limit, limit, culprits)

    def _give(self, work: SimulatedTask, node: Node, by_dask: bool) -> None:
        needs = work.needs if self.strategy.learns else ()
        fetch = sum([need.output_bytes for need in needs if need not in node.memory and need not in node.coming])
        if task := self.core.placed(work, node.name, fetch, self._dask.expected_seconds(work.prefix), by_dask):
            work.notes = task.notes_for(node.worker)
        if work.shuffle and work.shuffle.barrier in work.dependents:
            size, shares = work.shuffled_bytes or work.input_bytes, work.shuffle.shares
            work.exchanges = [(node.name, to, int(size * share)) for to, share in shares.items() if to != node.name]
        self._assign(work, node)

    def _choose_outputs(self, shuffle: Shuffle) -> None:
        """In ranges, as Dask deals them."""
        outputs, total = shuffle.outputs, sum(output.output_bytes + 1 for output in shuffle.outputs)
        names: Sequence[str] = shuffle.barrier.on or [worker.name for worker in self.running or self.expected]
        names = self.core.deal(len(outputs), total // len(outputs), named(self.expected, names)) or names
        for at, output in enumerate(outputs):
            output.on = (name := names[at * len(names) // len(outputs)],)
            shuffle.shares[name] = shuffle.shares.get(name, 0.0) + (output.output_bytes + 1) / total

"""The simulated scheduler: follows tasks through their states, and computes again what a death loses."""

from __future__ import annotations

import gc
import random
from collections.abc import Callable, Iterable, Sequence

from dask_ballast.mapping.strategies.strategy import Strategy
from dask_ballast.prediction.simulator.adapter import SimulatorAdapter
from dask_ballast.prediction.simulator.clock import Clock, Serial
from dask_ballast.prediction.simulator.costs import Costs
from dask_ballast.prediction.simulator.dask_rules import DaskRules
from dask_ballast.prediction.simulator.hardware import Hardware, Network
from dask_ballast.prediction.simulator.job import (
    ASSIGNED,
    DONE,
    READY,
    RELEASED,
    WAITING,
    Compute,
    Script,
    Shuffle,
    SimulatedTask,
    Unfinished,
)
from dask_ballast.prediction.simulator.memory import Meter, SimulationResult
from dask_ballast.prediction.simulator.node import RESTART_SECONDS, Node
from dask_ballast.store.errors import BallastError

MAX_TASKS = 5_000_000
_NO_LIMIT_BYTES = 2**50
_ALLOWED_FAILURES = 3  # Dask's default
_TICK_SECONDS, _TICKS_TO_STEAL, _TICKS_TO_DROP_REPLICAS = 0.25, 4, 8
# Ticks in which nothing else is due to happen, before the job counts as stuck.
_STILL_TICKS = 40


class Simulation:
    def __init__(
        self, hardware: Hardware, strategy: Strategy, costs: Costs, idle_bytes: int, seed: int, held_share: float = 1
    ) -> None:
        """``held_share`` is the mean share of its need that a running task holds."""
        self.hardware, self.costs, self.idle_bytes, self.held_share = hardware, costs, idle_bytes, held_share
        self.guarded = strategy.guards
        self.clock, self.chance = Clock(), random.Random(seed)
        self.meter = Meter(self.clock, self.chance, held_share)
        self._result = self.meter.result
        self.network = Network(hardware, costs, self.clock)
        self._process = Serial(self.network.scheduler_compute)
        self._dask = DaskRules(sum(worker.threads for worker in hardware.shape))
        self.nodes: dict[str, Node] = {}
        for name, worker, host in zip(hardware.names, hardware.shape, self.network.hosts, strict=True):
            self._join(Node(self, name, worker.memory_bytes or _NO_LIMIT_BYTES, worker.threads, host))
        self.placing = SimulatorAdapter(strategy, self.nodes, self._dask, self.clock, self._assign)
        self.replicated: dict[SimulatedTask, None] = {}
        # Told of each task that ends, and of its time.
        self.watcher: Callable[[SimulatedTask, float], None] | None = None
        self._shuffles: dict[Shuffle, None] = {}
        self._awaited: set[SimulatedTask] = set()

    def run(self, script: Script) -> SimulationResult:
        self._script, result = script, self._result
        self.clock.after(0.0, self._resume)
        self.clock.after(self.chance.random() * _TICK_SECONDS, self._tick, self.chance.randrange(8), 0)
        # Millions of objects that all stay alive would make each collection a waste.
        collecting = gc.isenabled()
        gc.disable()
        try:
            self.clock.run()
        except Unfinished as error:
            result.failure = str(error)
        finally:
            if collecting:
                gc.enable()
        result.seconds, result.network_bytes = self.clock.now, self.network.sent_bytes
        result.peak_memory_bytes = max(result.peak_memory_bytes, self.meter.resident_bytes)
        return result

    def hold(self, work: SimulatedTask, name: str) -> SimulatedTask:
        """A result that is there before the job."""
        work.state, work.wanted, work.priority, work.on = DONE, True, (-1, 0), (*work.on, name)
        self.nodes[name].keep(work)
        return work

    def make_room(self, tasks: int) -> None:
        if self._result.tasks + tasks > MAX_TASKS:
            raise BallastError(f"this would simulate over {MAX_TASKS:,} tasks; give fewer workers, or a shorter run")

    def submit(self, works: Sequence[SimulatedTask], wanted: Iterable[SimulatedTask]) -> None:
        """Those of ``works`` that the wanted ones need are run."""
        self.make_room(len(works))
        for work in works:
            work.priority = work.priority or (0, self._result.tasks)
            self._result.tasks += 1
            for need in work.needs:
                need.dependents.append(work)
            if work.shuffle:
                self._shuffles[work.shuffle] = None
        wanted = list(wanted)
        for work in wanted:
            work.wanted = True
        self._require(wanted)

    def release(self, works: Iterable[SimulatedTask]) -> None:
        for work in works:
            work.wanted = False
            self._free_if_unused(work)

    def report(self, node: Node, work: SimulatedTask, seconds: float, shared: bool) -> None:
        arguments = (self.costs.scheduler_seconds, self._finished, node, work, seconds, shared)
        self.clock.after(self.costs.message_seconds / 2, self._process.spend, *arguments)

    def take_back(self, node: Node, work: SimulatedTask) -> None:
        if work.node is node:
            self._unassign(work)
            self._offer([work])
            node.start_tasks()

    def kill(self, node: Node) -> None:
        if not node.alive:
            return
        node.die()
        self._result.deaths[node.name] += 1
        self.placing.killed(node)
        self.placing.roll_call()
        again = list(node.assigned)
        for work in again:
            work.deaths += 1
            if work.deaths > _ALLOWED_FAILURES:
                raise Unfinished(f"a task of the kind {work.prefix} loses its worker {work.deaths} times")
            self._reset(work)
        self._dask.recount(node)
        for work in node.memory.results():
            work.holders.remove(node)
            if not work.holders and work.state == DONE:
                again.append(self._lose(work))
        for shuffle in self._shuffles:
            if node.name in shuffle.shares and any(WAITING <= each.state < DONE for each in [*shuffle.outputs, *again]):
                again += self._start_over(shuffle)
        self._require([work for work in again if work.wanted or work.waiters])
        self.clock.after(RESTART_SECONDS, self._restart, node)

    def _start_over(self, shuffle: Shuffle) -> list[SimulatedTask]:
        shuffle.shares.clear()
        unstarted = [work for work in shuffle.outputs if work.state in (READY, ASSIGNED) and not work.started]
        for work in unstarted:
            self._reset(work)
        done = [self._lose(work) for work in (shuffle.barrier, *shuffle.senders) if work.state == DONE]
        return unstarted + done

    def _restart(self, dead: Node) -> None:
        self._join(Node(self, dead.name, dead.worker.memory_limit_bytes, dead.worker.threads, dead.host))
        self.placing.roll_call()
        self.placing.core.retry()

    def _join(self, node: Node) -> None:
        self.nodes[node.name] = node
        self._dask.recount(node)

    def _resume(self) -> None:
        for order in self._script:
            if isinstance(order, Compute):
                return self._process.spend(order.seconds, self._resume)
            if isinstance(order, int | float):
                self._result.client_seconds += order * (not self.placing.busy)
                return self.clock.after(order, self._resume)
            self._awaited = {work for work in order if work.state != DONE and (work.wanted or work.state != RELEASED)}
            if self._awaited:
                return None
        return self.clock.stop()

    def _tick(self, number: int, still: int) -> None:
        if number % _TICKS_TO_STEAL == 0:
            self.placing.steal(self._unassign)
        if number % _TICKS_TO_DROP_REPLICAS == 0:
            self._drop_replicas()
        if self.placing.core.waiting:
            self.placing.core.tick(_TICK_SECONDS)
        if still > _STILL_TICKS:
            raise Unfinished("workers stay paused, so the job never ends")
        # Ticks grow apart in a long job, where they would be most of the events.
        seconds = max(_TICK_SECONDS, self.clock.now / 20_000)
        self.clock.after(seconds, self._tick, number + 1, 0 if len(self.clock) else still + 1)

    def _drop_replicas(self) -> None:
        for work in self.replicated:
            using = {dependent.node for dependent in work.dependents}
            for node in sorted(work.holders, key=lambda node: -node.memory.rss_bytes):
                if len(work.holders) > 1 and node not in using and node.name not in work.on:
                    work.holders.remove(node)
                    node.drop(work)
        self.replicated = {work: None for work in self.replicated if len(work.holders) > 1}

    def _require(self, works: list[SimulatedTask]) -> None:
        ready = []
        while works:
            if (work := works.pop()).state == RELEASED:
                lacking = [need for need in work.needs if need.state != DONE]
                work.state, work.missing = WAITING, len(lacking)
                for need in work.needs:
                    need.waiters += 1
                works += lacking
                if not lacking:
                    ready.append(work)
        self._offer(ready)

    def _offer(self, ready: list[SimulatedTask]) -> None:
        for work in sorted(ready, key=lambda work: work.priority):
            work.state = READY
            self.placing.arrive(work)
        self.placing.core.retry()

    def _assign(self, work: SimulatedTask, node: Node) -> None:
        if work.input_bytes > node.worker.memory_limit_bytes + node.worker.thresholds.overflow_bytes:
            raise Unfinished(f"the inputs of a task of the kind {work.prefix} exceed the limit of {node.name}")
        work.state, work.node, work.started = ASSIGNED, node, False
        node.assigned[work] = None
        self._count_in(node, work, 1)
        self.clock.after(self.costs.message_seconds / 2, node.receive, work)

    def _unassign(self, work: SimulatedTask) -> None:
        node, work.node = work.node, None
        assert node
        del node.assigned[work]
        self._count_in(node, work, -1)
        self.placing.core.ended(work)

    def _count_in(self, node: Node, work: SimulatedTask, change: int) -> None:
        node.worker.assigned += change
        node.worker.free_slots -= change
        node.kinds[work.prefix] += change
        if not node.kinds[work.prefix]:
            del node.kinds[work.prefix]
        self.placing.busy += change
        self._dask.recount(node)

    def _finished(self, node: Node, work: SimulatedTask, seconds: float, shared: bool) -> None:
        if work.node is not node:
            return
        self._unassign(work)
        work.state = DONE
        self._dask.timed(work.prefix, seconds)
        self.placing.finished(work, shared)
        ready = []
        for dependent in work.dependents:
            if dependent.state == WAITING:
                dependent.missing -= 1
                if not dependent.missing:
                    ready.append(dependent)
        for need in work.needs:
            need.waiters -= 1
            self._free_if_unused(need)
        self._free_if_unused(work)
        self._offer(ready)
        if self.watcher:
            self.watcher(work, seconds)
        if work in self._awaited:
            self._awaited.remove(work)
            if not self._awaited:
                self._resume()

    def _free_if_unused(self, work: SimulatedTask) -> None:
        if work.state == DONE and not (work.waiters or work.wanted):
            work.state = RELEASED
            while work.holders:
                work.holders.pop().drop(work)

    def _reset(self, work: SimulatedTask) -> None:
        if work.node:
            self._unassign(work)
        self.placing.core.withdrawn(work)
        work.state = RELEASED
        for need in work.needs:
            need.waiters -= 1

    def _lose(self, work: SimulatedTask) -> SimulatedTask:
        """Dependents that are assigned go on: their copy is taken to be on its way."""
        work.state = RELEASED
        for dependent in work.dependents:
            if dependent.state == READY:
                self.placing.core.withdrawn(dependent)
                dependent.state, dependent.missing = WAITING, 0
            if dependent.state == WAITING:
                dependent.missing += 1
        return work

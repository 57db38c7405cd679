"""One life of a simulated worker: it fetches inputs, runs tasks on its threads, and may be killed."""

from __future__ import annotations

import heapq
import itertools
import math
from collections import Counter, deque
from random import Random
from typing import Any, Protocol

from dask_ballast.mapping.core.promises import Account
from dask_ballast.mapping.memory import Load, Thresholds
from dask_ballast.mapping.strategies.strategy import Worker
from dask_ballast.prediction.simulator.clock import Clock, after_all
from dask_ballast.prediction.simulator.costs import Costs
from dask_ballast.prediction.simulator.hardware import Host, Network
from dask_ballast.prediction.simulator.job import Work
from dask_ballast.prediction.simulator.memory import KILL, LOOK_SECONDS, PAUSE, SPILL, Memory, Meter

# Dask asks a peer for this much at a time.
_TRANSFER_BYTES = 50_000_000


class Surroundings(Protocol):
    costs: Costs
    clock: Clock
    chance: Random
    meter: Meter
    network: Network
    idle_bytes: int
    thresholds: Thresholds
    nodes: dict[str, Node]
    replicated: dict[Work, None]

    def report(self, node: Node, work: Work, seconds: float, shared: bool) -> None: ...

    def kill(self, node: Node) -> None: ...

    def refuse(self, node: Node, work: Work, free_bytes: int) -> None: ...


class Node:
    def __init__(self, simulation: Surroundings, name: str, limit_bytes: int, threads: int, host: Host) -> None:
        self._simulation, self._costs, self._clock = simulation, simulation.costs, simulation.clock
        self.name, self.host = name, host
        slots = math.ceil(1.1 * threads)
        self.worker = Worker(name, limit_bytes, threads, free_slots=slots, unmanaged_bytes=simulation.idle_bytes)
        self.worker.thresholds, self._guarded = simulation.thresholds, not simulation.thresholds.fragile
        self.account = Account(self.worker)
        self.memory = Memory(self.worker, simulation.idle_bytes, self._costs, simulation.meter)
        self.alive = True
        self.assigned: dict[Work, None] = {}
        self.kinds: Counter[str] = Counter()
        # Each with the memory that it has taken.
        self.running: dict[Work, int] = {}
        # For each input on its way, the tasks that wait for it.
        self.coming: dict[Work, list[Work]] = {}
        self._asked: dict[Node, deque[Work]] = {}
        self._ready: list[tuple[Any, int, Work]] = []
        self._serials = itertools.count()

    def receive(self, work: Work) -> None:
        """The scheduler's order arrives."""
        if work.node is not self or work.started:
            return
        lacking = [need for need in work.needs if need not in self.memory and (need.holders or need in self.coming)]
        work.missing = len(lacking)
        idle_sources = []
        for need in lacking:
            if need not in self.coming:
                source = need.holders[next(self._serials) % len(need.holders)]
                if source not in self._asked:
                    idle_sources.append(source)
                self._asked.setdefault(source, deque()).append(need)
            self.coming.setdefault(need, []).append(work)
        for source in idle_sources:
            self._fetch(source)
        if not lacking:
            self._make_ready(work)

    def keep(self, work: Work) -> None:
        if work not in self.memory:
            work.holders.append(self)
            self.memory.put(work)

    def drop(self, work: Work) -> None:
        self.memory.drop(work)
        if self._ready:
            self._start()

    def _fetch(self, source: Node) -> None:
        asked = self._asked[source]
        batch = [asked.popleft()]
        size = batch[0].output_bytes
        while asked and size + asked[0].output_bytes <= _TRANSFER_BYTES:
            batch.append(asked.popleft())
            size += batch[-1].output_bytes
        packed = int(sum([work.output_bytes * work.packed for work in batch]))
        # Packing and unpacking are taken to cost what copying the bytes that they save would.
        extra = source.memory.reading_seconds(batch) + 2 * (size - packed) * self._costs.byte_seconds
        self._simulation.network.carry(source.host, self.host, packed, extra, self._arrive, source, batch)

    def _arrive(self, source: Node, batch: list[Work]) -> None:
        if not self.alive:
            return
        if self._asked[source]:
            self._fetch(source)
        else:
            del self._asked[source]
        for need in batch:
            if need.waiters:
                self.keep(need)
                self._simulation.replicated[need] = None
        self.memory.relieve(self._in_use())
        for need in batch:
            for work in self.coming.pop(need):
                if work.node is self:
                    work.missing -= 1
                    if not work.missing:
                        self._make_ready(work)

    def _make_ready(self, work: Work) -> None:
        heapq.heappush(self._ready, (work.priority, next(self._serials), work))
        self._start()

    def _start(self) -> None:
        memory, limit = self.memory, self.worker.memory_limit_bytes
        while self._ready and len(self.running) < self.worker.threads:
            if not self._guarded and memory.rss_bytes > PAUSE * limit:
                break
            work = (entry := heapq.heappop(self._ready))[2]
            if work.node is not self or work.started:
                continue
            need = work.input_bytes + max(work.need_bytes, work.output_bytes)
            if self._guarded and memory.rss_bytes + need > PAUSE * limit and not self._admits(work):
                if work.started:  # refused
                    continue
                heapq.heappush(self._ready, entry)
                break
            work.started = True
            if change := self._simulation.idle_bytes + work.leftover_bytes - self.worker.unmanaged_bytes:
                self.worker.unmanaged_bytes += change
                memory.grow(change)
            for each in work.needs:
                memory.touch(each)
            # A task keeps its inputs alive, though they were spilled to make room for one another.
            kept = max(0, work.input_bytes - memory.managed_bytes) if self.worker.spilled_bytes else 0
            taken = max(work.need_bytes, work.output_bytes) + kept
            self.running[work] = taken = min(taken, max(0, limit - memory.rss_bytes + memory.managed_bytes))
            memory.grow(taken)
            fatal = not self._guarded and memory.rss_bytes > SPILL * limit and self._is_fatal(work)
            owed, seconds = memory.take_owed_seconds(), self._costs.worker_seconds + work.cpu_seconds
            if fatal:
                kill = (LOOK_SECONDS / 2, self._simulation.kill, self)
                self.host.compute((owed + seconds) / 2, self._clock.after, *kill)
            elif owed:  # apart, since Dask leaves the disk out of the durations by which it steals
                self.host.compute(owed, self._run, work, seconds)
            else:
                self._run(work, seconds)

    def _admits(self, work: Work) -> bool:
        """As the guard, but knowing each need: the task waits, or results are spilled for it, or it is refused."""
        worker, in_use = self.worker, self._in_use().union(work.needs)
        limit, inputs = worker.memory_limit_bytes, sum([need.output_bytes for need in in_use])
        need, idle = max(work.need_bytes, work.output_bytes), self._simulation.idle_bytes
        load = Load(idle + inputs, need, sum(self.running.values()), max(0, self.memory.managed_bytes - inputs))
        if self.running and load.must_wait(limit, worker.thresholds):
            return False
        if not load.fits_alone(limit, worker.thresholds):
            work.started = True
            refusal = (self, work, worker.thresholds.ceiling_bytes(limit) - idle)
            self._clock.after(self._costs.message_seconds, self._simulation.refuse, *refusal)
            return False
        self.memory.shrink_to(PAUSE * limit - need, in_use)
        return True

    def _run(self, work: Work, seconds: float) -> None:
        if work.exchanges:
            self._exchange(work, seconds)
        else:
            self.host.compute(seconds, self._computed, work, self._clock.now)

    def _is_fatal(self, work: Work) -> bool:
        """Spill for a task that has just taken its memory, and say whether the nanny kills the worker anyway."""
        memory, limit = self.memory, self.worker.memory_limit_bytes
        reached = memory.rss_bytes
        if self._simulation.chance.random() * LOOK_SECONDS > work.cpu_seconds + work.blocked_seconds:
            return False  # over before anyone looked
        memory.relieve(self._in_use())
        # Only what is written while the task still grows can save the worker.
        in_time = work.cpu_seconds / 2 / max(self._costs.spill_seconds, 1e-15)
        return max(memory.rss_bytes, reached - in_time) > KILL * limit

    def _in_use(self) -> set[Work]:
        return {need for work in self.running for need in work.needs}

    def _exchange(self, work: Work, seconds: float) -> None:
        nodes, network = self._simulation.nodes, self._simulation.network
        one = after_all(len(work.exchanges), self.host.compute, seconds, self._computed, work, self._clock.now)
        for source, target, size in work.exchanges:
            network.carry(nodes[source].host, nodes[target].host, size, 0.0, one)

    def _computed(self, work: Work, began: float) -> None:
        if work.blocked_seconds:
            self._clock.after(work.blocked_seconds, self._finish, work, began)
        else:
            self._finish(work, began)

    def _finish(self, work: Work, began: float) -> None:
        if self.alive:
            shared = len(self.running) > 1
            self.memory.grow(-self.running.pop(work))
            self.keep(work)
            if self.memory.rss_bytes > SPILL * self.worker.memory_limit_bytes:
                self.memory.relieve(self._in_use())
            self._simulation.report(self, work, self._clock.now - began, shared)
            self._start()

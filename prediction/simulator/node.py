"""A simulated worker process: it fetches inputs, runs tasks on its threads, and may be killed."""

from __future__ import annotations

import heapq
import itertools
import math
from collections import Counter, deque
from collections.abc import Collection
from random import Random
from typing import Any, Protocol

from dask_ballast.mapping.core.promises import Account
from dask_ballast.mapping.guard import machine
from dask_ballast.mapping.guard.policy import DEFAULT_OVERFLOW_LIMITS
from dask_ballast.mapping.memory import Thresholds
from dask_ballast.mapping.strategies.strategy import Worker
from dask_ballast.prediction.simulator.clock import Clock, Shared, after_all
from dask_ballast.prediction.simulator.costs import Costs
from dask_ballast.prediction.simulator.hardware import Host, Network
from dask_ballast.prediction.simulator.job import SimulatedTask
from dask_ballast.prediction.simulator.memory import KILL, PAUSE, SAMPLE_SECONDS, SPILL, TARGET, Copy, Memory, Meter

# Dask asks a peer for this much at a time.
_TRANSFER_BYTES = 50_000_000
# About how long a worker takes to come back.
RESTART_SECONDS = 1.5


class NodeContext(Protocol):
    costs: Costs
    clock: Clock
    chance: Random
    meter: Meter
    network: Network
    idle_bytes: int
    held_share: float
    guarded: bool
    nodes: dict[str, Node]
    replicated: dict[SimulatedTask, None]

    def report(self, node: Node, work: SimulatedTask, seconds: float, shared: bool) -> None: ...

    def kill(self, node: Node) -> None: ...

    def take_back(self, node: Node, work: SimulatedTask) -> None: ...


class Node:
    def __init__(self, simulation: NodeContext, name: str, limit_bytes: int, threads: int, host: Host) -> None:
        self._simulation, self._costs, self._clock = simulation, simulation.costs, simulation.clock
        self.name, self.host, self._gil = name, host, Shared(self._clock, 1)
        slots = math.ceil(1.1 * threads)
        self.worker = Worker(name, limit_bytes, threads, free_slots=slots, unmanaged_bytes=simulation.idle_bytes)
        self._admission: machine.Admission | None = None
        # Past this, only luck saves a worker from its nanny, or a guarded one from overflow.
        self.safe_bytes = KILL * limit_bytes
        if simulation.guarded:
            its = Thresholds(fragile=False, overflow_bytes=DEFAULT_OVERFLOW_LIMITS * limit_bytes)
            self.worker.thresholds, self._admission = its, machine.Admission(limit_bytes, its)
            # A guard that counts only part of the base lets tasks overflow, where they could wait or spill.
            waits = its.lasting_bytes(simulation.idle_bytes, limit_bytes) == simulation.idle_bytes
            self.safe_bytes = math.inf if waits else PAUSE * limit_bytes
        self.account = Account(self.worker)
        self.memory = Memory(self.worker, simulation.idle_bytes, self._costs, simulation.meter)
        self.alive = True
        self.assigned: dict[SimulatedTask, None] = {}
        self.kinds: Counter[str] = Counter()
        # The running tasks, with the memory that each has taken.
        self.running: dict[SimulatedTask, int] = {}
        self._seen_at: dict[SimulatedTask, float] = {}
        self._inputs: dict[SimulatedTask, list[Copy]] = {}
        # For each input on its way, the tasks that wait for it.
        self.coming: dict[SimulatedTask, list[SimulatedTask]] = {}
        self._asked: dict[Node, deque[SimulatedTask]] = {}
        self._ready: list[tuple[Any, int, SimulatedTask]] = []
        self._serials = itertools.count()
        self._leaked_bytes = 0
        self._wake_at, self._watching = 0.0, False
        # Its first task brings it up to the job's base, so it cannot pause before that.
        self._pause_bytes = math.inf

    @property
    def is_stuck(self) -> bool:
        """Paused, with nothing to spill and no guard to restart it."""
        return not self._admission and self.worker.unmanaged_bytes > self._pause_bytes

    def receive(self, work: SimulatedTask) -> None:
        """Handle the scheduler's compute-task message."""
        if work.node is not self or work.started:
            return
        lacking = [need for need in work.needs if need not in self.memory and (need.holders or need in self.coming)]
        work.missing, idle_sources = len(lacking), list[Node]()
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

    def keep(self, work: SimulatedTask, inputs: Collection[Copy] | None = None) -> None:
        if work not in self.memory:
            work.holders.append(self)
            self.memory.put(work, inputs)
            self._watch()

    def drop(self, work: SimulatedTask) -> None:
        self.memory.drop(work)
        if self._ready or (self._admission and self._admission.waiting):
            self.start_tasks()

    def die(self) -> None:
        self.alive = False
        for work in self._seen_at:
            self.memory.grow(-self.running[work], -_need(work))
        self.memory.grow(-self.memory.rss_bytes)

    def _fetch(self, source: Node) -> None:
        asked = self._asked[source]
        batch = [asked.popleft()]
        size = batch[0].output_bytes
        while asked and size + asked[0].output_bytes <= _TRANSFER_BYTES:
            batch.append(asked.popleft())
            size += batch[-1].output_bytes
        # Dask reads a spilled result back to send it. A guard sends it from the disk, where it stays.
        if source.alive and not source._admission:
            source.memory.release(source.memory.use(batch))
            source._watch()
        extra = self._costs.unspill_seconds * sum([one.output_bytes for one in batch if one in source.memory.spilled])
        self.memory.grow(size)
        self._watch()
        self._simulation.network.carry(source.host, self.host, size, extra, self._arrive, source, batch, size)

    def _arrive(self, source: Node, batch: list[SimulatedTask], size: int) -> None:
        if not self.alive:
            return
        self.memory.grow(-size)
        if self._asked[source]:
            self._fetch(source)
        else:
            del self._asked[source]
        for need in batch:
            if need.waiters:
                self.keep(need)
                self._simulation.replicated[need] = None
        for need in batch:
            for work in self.coming.pop(need):
                if work.node is self:
                    work.missing -= 1
                    if not work.missing:
                        self._make_ready(work)

    def _make_ready(self, work: SimulatedTask) -> None:
        heapq.heappush(self._ready, (work.priority, next(self._serials), work))
        self.start_tasks()

    def start_tasks(self) -> None:
        """Give each free thread a task. Under a guard, the task then waits for admission."""
        admission = self._admission
        if admission and admission.waiting:
            self._handle(machine.Changed())
        while self._ready and len(self.running) + (len(admission.waiting) if admission else 0) < self.worker.threads:
            if not admission and self._sampled_bytes(age=SAMPLE_SECONDS / 2) > self._pause_bytes:
                break
            work = heapq.heappop(self._ready)[2]
            if work.node is not self or work.started:
                continue
            work.started = True
            if admission:
                inputs = {need: need.output_bytes for need in work.needs}
                ready = machine.Ready(work, work.prefix, work.priority, inputs, *work.notes)
                ready.code = work.function
                self._handle(ready)
            else:
                self._begin(work)

    def _sampled_bytes(self, age: float) -> int:
        """The process in a sample of that age. A task's memory shows once half of its CPU time is spent."""
        unseen = [size for work, size in self.running.items() if size and self._seen_at[work] + age > self._clock.now]
        return self.memory.rss_bytes - sum(unseen)

    def _handle(self, event: machine.Event) -> None:
        assert self._admission
        memory, clock = self.memory, self._clock
        reading = machine.WorkerSnapshot(clock.now, memory.rss_bytes, memory.managed_bytes, memory.spilled)
        for instruction in self._admission.handle(event, reading) if self.alive else ():
            match instruction:
                case machine.Start(SimulatedTask() as work):
                    self._begin(work)
                case machine.GiveBack(work):
                    clock.after(self._costs.message_seconds, self._simulation.take_back, self, work)
                case machine.Spill(process_bytes, keep):
                    self._rest_at(0)
                    memory.shrink_to(process_bytes, keep)
                case machine.WakeUp(seconds) if not clock.now < self._wake_at <= clock.now + seconds:
                    self._wake_at = clock.now + seconds
                    clock.after(seconds, self.start_tasks)
                case machine.Restart():
                    clock.after(RESTART_SECONDS, self._renewed)

    def _begin(self, work: SimulatedTask) -> None:
        memory, limit, guarded = self.memory, self.worker.memory_limit_bytes, self._admission is not None
        self._pause_bytes = PAUSE * limit
        if work.leftover_bytes and not guarded:  # allocators may keep a peak, and so pause the worker for good
            self.safe_bytes = self._pause_bytes
        # A guard trims the allocators' leftovers, as far as the task needs the room.
        room = int(self._pause_bytes) - self._simulation.idle_bytes - work.input_bytes - _need(work)
        self._rest_at(min(work.leftover_bytes, max(0, room) if guarded else limit))
        self._inputs[work], self.running[work] = memory.use(work.needs), 0
        # The disk comes before the task takes its own memory, and is no part of the durations by which Dask steals.
        if owed := memory.take_owed_seconds():
            self.host.compute(owed, self._allocate, work)
        else:
            self._allocate(work)

    def _allocate(self, work: SimulatedTask) -> None:
        if not self.alive:
            return
        memory, limit, guarded = self.memory, self.worker.memory_limit_bytes, self._admission is not None
        highest = max([_need(other) for other, taken in self.running.items() if taken], default=0)
        # Beside a peak, a task is anywhere between its mean and its own peak, so peaks coincide in a long run.
        short = (1 - self._simulation.held_share) * self._simulation.chance.random()
        taken = int(_need(work) - short * min(highest, _need(work)))
        room = limit + self.worker.thresholds.overflow_bytes - memory.rss_bytes + memory.managed_bytes
        self.running[work] = min(taken, max(0, room))
        self._seen_at[work] = self._clock.now + work.cpu_seconds / 2
        memory.grow(self.running[work], _need(work))
        fatal = taken > room if guarded else memory.rss_bytes > KILL * limit and self._is_fatal(work)
        self._watch()
        if guarded and not work.notes[2]:  # a movable task overflows only as the first of its kind
            result, alone = self._simulation.meter.result, self._simulation.idle_bytes + work.input_bytes + _need(work)
            result.overflow_bytes = max(result.overflow_bytes, alone - memory.budget_bytes)
        seconds = self._costs.worker_seconds + work.cpu_seconds
        if fatal:
            self.host.compute(seconds / 2, self._clock.after, SAMPLE_SECONDS / 2, self._simulation.kill, self)
        else:
            self._run(work, seconds + memory.take_owed_seconds())

    def _watch(self) -> None:
        """Dask's monitor spills only what it sees at its next sample."""
        if not self._watching and self.memory.rss_bytes > SPILL * self.worker.memory_limit_bytes:
            self._watching = True
            self._clock.after(SAMPLE_SECONDS * self._simulation.chance.random(), self._sampled)

    def _sampled(self) -> None:
        self._watching, limit = False, self.worker.memory_limit_bytes
        if self.alive:
            if (seen := self._sampled_bytes(age=0)) > SPILL * limit:
                self.memory.shrink_to(TARGET * limit + self.memory.rss_bytes - seen)
            self.start_tasks()
            if later := [at - self._clock.now for at in self._seen_at.values() if at > self._clock.now]:
                self._clock.after(min(later), self._watch)

    def _rest_at(self, leftover_bytes: int) -> None:
        if change := self._simulation.idle_bytes + self._leaked_bytes + leftover_bytes - self.worker.unmanaged_bytes:
            self.worker.unmanaged_bytes += change
            self.memory.grow(change)

    def _renewed(self) -> None:
        self._leaked_bytes = 0
        self._rest_at(0)
        self._handle(machine.Resumed())

    def _run(self, work: SimulatedTask, seconds: float) -> None:
        """Its transfers come before its own work. A library's threads work beside both, and the GIL may hold it up."""
        nodes, network = self._simulation.nodes, self._simulation.network
        computed = (self._clock.after, work.blocked_seconds, self._finish, work, self._clock.now)
        if not (work.helper_seconds or work.gil_share or work.exchanges):
            self.host.compute(seconds, *computed)
            return
        done = after_all(3, *computed)
        self._gil.spend(work.gil_share * work.cpu_seconds + self._costs.worker_seconds, done)
        self.host.compute(work.helper_seconds, done)
        one = after_all(1 + len(work.exchanges), self.host.compute, seconds, done)
        for source, target, size in work.exchanges:
            network.carry(nodes[source].host, nodes[target].host, size, 0.0, one)
        one()

    def _is_fatal(self, work: SimulatedTask) -> bool:
        """Whether the nanny kills the worker, now that this task has taken its memory."""
        if self.worker.unmanaged_bytes > (fatal_bytes := KILL * self.worker.memory_limit_bytes):
            return True  # what stays after the task is there at every sample
        # The peak lasts until room has been made for the result.
        lasts = work.cpu_seconds + work.blocked_seconds + work.output_bytes * self._costs.spill_seconds
        if self._simulation.chance.random() * SAMPLE_SECONDS > lasts:
            return False  # the peak fell between two of the nanny's samples
        # Only what is written after the monitor's next sample, while the task still grows, can save the worker.
        in_time = max(0.0, work.cpu_seconds / 2 - SAMPLE_SECONDS) / max(self._costs.spill_seconds, 1e-15)
        return self.memory.rss_bytes - min(in_time, self.memory.freeable_bytes()) > fatal_bytes

    def _finish(self, work: SimulatedTask, began: float) -> None:
        if self.alive:
            shared = len(self.running) > 1
            self.memory.grow(-self.running.pop(work), -_need(work))
            del self._seen_at[work]
            if work.leak_bytes:
                self._leaked_bytes += work.leak_bytes
                self._rest_at(0)
            self.keep(work, self._inputs[work])
            self.memory.release(self._inputs.pop(work))
            if self._admission:
                self._admission.note(machine.Ended(work, work.observation(shared)), self._clock.now)
            self._simulation.report(self, work, self._clock.now - began, shared)
            self.start_tasks()


def _need(work: SimulatedTask) -> int:
    return max(work.need_bytes, work.output_bytes - work.viewed_bytes)

"""A simulated worker's memory, under Dask's default thresholds."""

from __future__ import annotations

import random
import sys
from collections import Counter, OrderedDict
from collections.abc import Collection
from dataclasses import dataclass, field
from statistics import NormalDist

from dask_ballast.mapping.guard.policy import budget_bytes
from dask_ballast.mapping.memory import Thresholds
from dask_ballast.mapping.strategies.strategy import Worker
from dask_ballast.prediction.simulator.clock import Clock
from dask_ballast.prediction.simulator.costs import Costs
from dask_ballast.prediction.simulator.job import SimulatedTask

TARGET, SPILL, PAUSE, KILL = Thresholds()[:4]
# How often a nanny, a worker's own monitor and the recorder each sample.
SAMPLE_SECONDS = 0.1


@dataclass
class SimulationResult:
    seconds: float = 0.0
    # For which the cluster had nothing to do, and waited for the client.
    client_seconds: float = 0.0
    disk_seconds: float = 0.0
    peak_memory_bytes: int = 0
    network_bytes: int = 0
    spilled_bytes: int = 0
    # The most by which a task would pass its worker's budget, even alone.
    overflow_bytes: int = 0
    tasks: int = 0
    worker_peaks: Counter[str] = field(default_factory=Counter)
    deaths: Counter[str] = field(default_factory=Counter)
    # Why the job did not finish.
    failure: str | None = None


class Meter:
    """Keeps the figures of the whole cluster. The sum of memory is sampled, as the recorder does it."""

    def __init__(self, clock: Clock, chance: random.Random, held: float) -> None:
        self._clock, self._chance, self._next_sample = clock, chance, chance.random() * SAMPLE_SECONDS
        # The mean and variance of the share of its need that a task holds, if that rises as a power of time.
        self._mean, self._variance = held, held / (2 - held) - held**2
        self.result, self.resident_bytes = SimulationResult(), 0
        self._besides_tasks = self._needs = self._squares = 0

    def add(self, change: int, resident_change: int, need_change: int) -> None:
        if (late := self._clock.now - self._next_sample) > 0:
            samples = late // SAMPLE_SECONDS + 1
            self._next_sample += samples * SAMPLE_SECONDS
            # The greatest of that many samples, each of which finds the tasks at random points of their rise.
            deviations = NormalDist().inv_cdf(min(1 - 1e-9, (1 - self._chance.random()) ** (1 / samples)))
            tasks = min(self._needs, self._mean * self._needs + deviations * (self._variance * self._squares) ** 0.5)
            seen = min(self.resident_bytes, self._besides_tasks + int(tasks))
            self.result.peak_memory_bytes = max(self.result.peak_memory_bytes, seen)
        self.resident_bytes += resident_change
        self._besides_tasks += 0 if need_change else change
        self._needs += need_change
        self._squares += need_change * abs(need_change)


@dataclass(slots=True)
class Buffer:
    """Memory that a result shares with its views. As much of it stays as they claim together."""

    size: int
    claimed: int = 0


@dataclass(slots=True)
class Copy:
    """A result in memory. Spilling it frees nothing while a running task refers to it too."""

    claims: list[tuple[Buffer, int]]  # its own memory first, then what it views
    references: int = 1


class Memory:
    def __init__(self, worker: Worker, idle_bytes: int, costs: Costs, meter: Meter) -> None:
        self._worker, self._costs, self._meter = worker, costs, meter
        self._limit = worker.memory_limit_bytes
        overflows = worker.thresholds.overflow_bytes
        self._ceiling_bytes = worker.thresholds.ceiling_bytes(self._limit) if overflows else sys.maxsize
        self.budget_bytes = budget_bytes(self._limit, worker.thresholds) if overflows else sys.maxsize
        # Least recently used first.
        self._resident: OrderedDict[SimulatedTask, Copy] = OrderedDict()
        self.spilled: set[SimulatedTask] = set()
        self.rss_bytes = self.managed_bytes = 0
        # Time spent on the disk, which holds up the worker's next task.
        self._owed_seconds = 0.0
        self.grow(idle_bytes)

    def __contains__(self, work: SimulatedTask) -> bool:
        return work in self._resident or work in self.spilled

    def results(self) -> list[SimulatedTask]:
        return [*self._resident, *sorted(self.spilled, key=lambda work: work.priority)]

    def grow(self, change: int, need_change: int = 0) -> None:
        """``need_change`` is the need of the task that takes this memory, negative when a task gives it back."""
        before = min(self.rss_bytes, self._ceiling_bytes)
        self.rss_bytes += change
        self._meter.add(change, min(self.rss_bytes, self._ceiling_bytes) - before, need_change)
        self._owed_seconds += max(0, min(change, self.rss_bytes - self.budget_bytes)) * self._costs.overflow_seconds
        if change > 0:
            peaks, name = self._meter.result.worker_peaks, self._worker.name
            peaks[name] = max(peaks[name], min(self.rss_bytes, self._limit, self._ceiling_bytes))

    def put(self, work: SimulatedTask, inputs: Collection[Copy] | None) -> None:
        """Only the copy that a task has just made from ``inputs`` can be a view."""
        self._worker.held_bytes += work.output_bytes
        claims, left = [], 0 if inputs is None else work.viewed_bytes
        own_bytes, viewed = work.output_bytes - left, inputs if inputs and left else ()
        for buffer, size in sorted([one for copy in viewed for one in copy.claims], key=lambda one: -one[1]):
            if left > 0:
                claims.append((buffer, min(left, size)))
                left -= size
        self._admit(work, Copy([(Buffer(own_bytes), own_bytes), *claims]))

    def drop(self, work: SimulatedTask) -> None:
        self._worker.held_bytes -= work.output_bytes
        if work in self._resident:
            self._remove(work)
        else:
            self.spilled.remove(work)
            self._worker.spilled_bytes -= work.output_bytes

    def use(self, works: Collection[SimulatedTask]) -> list[Copy]:
        """Refer to these results until ``release``. Those on disk are read back."""
        copies = []
        for work in works:
            if copy := self._resident.get(work):
                self._resident.move_to_end(work)
                copy.references += 1
                copies.append(copy)
        for work in filter(self.spilled.__contains__, works):
            self.spilled.remove(work)
            self._worker.spilled_bytes -= work.output_bytes
            self._owed_seconds += work.output_bytes * self._costs.unspill_seconds
            copies.append(Copy([(Buffer(work.output_bytes), work.output_bytes)], 2))
            self._admit(work, copies[-1])
        return copies

    def release(self, copies: Collection[Copy]) -> None:
        for copy in copies:
            copy.references -= 1
            if not copy.references:
                self._claim(copy, -1)

    def freeable_bytes(self) -> int:
        return sum([copy.claims[0][1] for copy in self._resident.values() if copy.references == 1])

    def shrink_to(self, most_bytes: float, keep: Collection[SimulatedTask] = ()) -> None:
        while self.rss_bytes > most_bytes and self._spill_one(keep):
            pass

    def take_owed_seconds(self) -> float:
        owed, self._owed_seconds = self._owed_seconds, 0.0
        self._meter.result.disk_seconds += owed
        return owed

    def _admit(self, work: SimulatedTask, copy: Copy) -> None:
        self._resident[work] = copy
        self.managed_bytes += work.output_bytes
        self._claim(copy, 1)
        while self.managed_bytes > TARGET * self._limit and self._spill_one(()):
            pass

    def _claim(self, copy: Copy, sign: int) -> None:
        for buffer, size in copy.claims:
            before, buffer.claimed = buffer.claimed, buffer.claimed + sign * size
            self.grow(min(buffer.size, buffer.claimed) - min(buffer.size, before))

    def _remove(self, work: SimulatedTask) -> None:
        self.managed_bytes -= work.output_bytes
        self.release([self._resident.pop(work)])

    def _spill_one(self, keep: Collection[SimulatedTask]) -> bool:
        """Dask spills the inputs of running tasks too. A guard does not."""
        for work, copy in self._resident.items():
            if work not in keep and (copy.references == 1 or self._worker.thresholds.fragile):
                self._remove(work)
                self.spilled.add(work)
                self._worker.spilled_bytes += work.output_bytes
                self._meter.result.spilled_bytes += work.output_bytes
                self._owed_seconds += work.output_bytes * self._costs.spill_seconds
                return True
        return False

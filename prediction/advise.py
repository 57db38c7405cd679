"""Advice from predictions: how little memory is enough, which strategy, how many workers, and which machines."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from dask_ballast.analysis.usage.accounting import HOUR
from dask_ballast.analysis.usage.machines import Machine
from dask_ballast.analysis.usage.prices import GB, Prices
from dask_ballast.mapping.memory import Thresholds
from dask_ballast.mapping.strategies.registry import BUILT_IN
from dask_ballast.prediction.advice import Advice, Rental, jobqueue, options, written
from dask_ballast.prediction.predict import DEFAULT_LINK_BYTES_PER_SECOND, Predictor
from dask_ballast.prediction.results import Point, Prediction
from dask_ballast.prediction.simulator.hardware import Hardware
from dask_ballast.store.errors import BallastError
from dask_ballast.store.schema import MAX_WORKERS, MIN_MEMORY_BYTES, Shape, WorkerShape
from dask_ballast.store.units import duration

# Room for what the simulation misses. The advised limit is this much above the least that was safe.
_MARGIN = 1.12
_MOST_BYTES = 2**44
# The share of the time that doubling the workers must save, and that a strategy must save over a safer one.
_PAYS, _BEATS = 0.2, 0.03
# A shape that takes this share longer is as good.
_NEARLY = 0.1
# Up to three times the predicted bytes are spilled, so advice keeps the disk to this share of the time.
_DISK_SHARE = 0.05
_CURVE_STEPS = 6
# The safer first.
_STRATEGIES = ("adaptive", *(name for name in BUILT_IN if name not in ("adaptive", "random")))
_T = TypeVar("_T")


class Adviser:
    def __init__(self, predictor: Predictor, link: float | None, cores: int | None, changed: Mapping[str, Any]) -> None:
        self._predictor, self._link, self._cores, self._changed = predictor, link, cores, changed
        self._count, self.threads = len(predictor.shape), predictor.shape[0].threads
        # The hosts are those of the recorded shape, whatever limit is being tried.
        self._hosts = predictor.hardware(predictor.shape, link, cores)
        # The times of the machines that were tried, and that neither spill nor die.
        self._clean: dict[str, float] = {}
        self._most_threads = max(self.threads, self._hosts.cores or 1)
        self._floor_bytes = max(MIN_MEMORY_BYTES, predictor.idle_bytes / Thresholds().spill, predictor.loading_bytes)
        self._plain_bytes = self._least_bytes(predictor.plain_strategy, _DISK_SHARE)
        self.fitting_bytes = self._least_bytes("adaptive")
        if self.fitting_bytes > _MOST_BYTES:
            raise BallastError(f"run {predictor.run.run_id} finishes on no shape in simulation; record another")

    def advice(self, machines: Sequence[Machine], deadline: float | None, prices: Prices | None) -> Advice:
        plain = _rounded_up(_MARGIN * self._plain_bytes)
        plain_dask = self._predict(self._equal(plain), self._predictor.plain_strategy) if plain <= _MOST_BYTES else None
        limit, strategies = self.smallest()
        best, shape = strategies[0], self._equal(limit)
        roomy, unequal = self.roomy(limit, best), self.unequal(limit, best)
        pays, scaling = self.scaling(limit, best.strategy)
        rentals, notes = self.rentals(machines, deadline, best.strategy), []
        fitting = _rounded_up(_MARGIN * self.fitting_bytes)
        tight = self._predict(self._equal(fitting), "adaptive") if _MARGIN * fitting < limit else None
        if unequal:
            notes += [f"Unequal workers need less in all: {unequal[1].workers} takes {duration(unequal[1].seconds)}."]
            notes += [f"  Ballast:        {options(unequal[0], 'adaptive')}\n  dask-jobqueue:  {jobqueue(unequal[0])}"]
        if machines and not rentals:
            seconds, name = min([(seconds, name) for name, seconds in self._clean.items()], default=(0, None))
            late = f"within {duration(deadline or 0)}; the fastest, {name}, takes {duration(seconds)}"
            notes += [f"No type of machine runs it {late if name else 'without spill or deaths'}."]
        return Advice(
            run_id=best.run_id, workers=written(shape), threads=self.threads, strategy=best.strategy,
            seconds=best.seconds, options=options(shape, best.strategy), jobqueue=jobqueue(shape),
            curve=self._curve(max((roomy or best).worker_limit_bytes.values()), prices), roomy=roomy, tight=tight,
            plain_dask=plain_dask, unequal=unequal[1] if unequal else None, outgrowing=best.outgrowing,
            workers_that_pay=pays, strategies=strategies, scaling=scaling, rentals=rentals, notes=notes,
        )  # fmt: skip

    def _curve(self, knee: int, prices: Prices | None) -> list[Point]:
        """From well below the limit at which every task fits, where they overflow, to well past the knee."""
        low = max(_MARGIN * self._floor_bytes, self.fitting_bytes / 4)
        limits = {_rounded_up(low * (2 * knee / low) ** (step / _CURVE_STEPS)) for step in range(_CURVE_STEPS + 1)}
        points = []
        for limit in sorted({each for each in limits if not 0.9 < each / knee < 1.1} | {knee}):
            if not (found := self._predict(self._equal(limit), "adaptive")).failure or limit == knee:
                cores, memory = (self._count * found.seconds * each for each in (self.threads, limit))
                cost = prices.cost(cores, memory) if prices else None
                gb_hours = memory / GB / HOUR
                points.append(Point(limit, found.seconds, gb_hours, cost, found.overflow_bytes, limit == knee))
        return points

    def smallest(self) -> tuple[int, list[Prediction]]:
        """Settles ``threads``. Gives the limit for the run's number of workers, and each strategy there, best first."""
        # More memory can spill more, by letting tasks run together, so the limit with its margin is tried too.
        spills_little = partial(self._is_sure, strategy="adaptive", disk_share=_DISK_SHARE)
        least = _least(lambda low: all(spills_little(self._equal(by * low)) for by in (_MARGIN, 1)), self.fitting_bytes)
        like_dask = max(self.fitting_bytes, min(self._plain_bytes, least))
        limit = _rounded_up(_MARGIN * (like_dask if spills_little(self._equal(_MARGIN * like_dask)) else least))
        counts = dict.fromkeys([self.threads, *(2**power for power in range(self._most_threads.bit_length()))])
        shapes = {count: (WorkerShape(limit, count),) * self._count for count in counts}
        # The first tasks of a kind start unmeasured, so more threads must fit without the guard, or they overflow.
        under = {n: self._predictor.plain_strategy if n > self.threads else "adaptive" for n in counts}
        sure = [n for n in counts if n == self.threads or self._is_sure(shapes[n], under[n], _DISK_SHARE)]
        self.threads = _first_of_the_fastest({count: self._predict(shapes[count], "adaptive") for count in sure})
        by_name = {strategy: self._predict(self._equal(limit), strategy) for strategy in _STRATEGIES}
        # A strategy without a guard needs one thread, no spill, and to be safe with slightly less memory.
        others = _STRATEGIES[1:] if self.threads == 1 and by_name["adaptive"].is_clean else ()
        allowed = ["adaptive", *(name for name in others if self._is_sure(self._equal(limit / _MARGIN), name))]
        best = by_name.pop(_first_of_the_fastest({name: by_name[name] for name in allowed}))
        return limit, [best, *sorted(by_name.values(), key=lambda each: (not each.is_safe, each.seconds))]

    def roomy(self, limit: int, best: Prediction) -> Prediction | None:
        """The least equal shape that is about as fast as any, if the smallest is not."""
        ample = self._predict(self._equal(_MOST_BYTES), best.strategy).seconds

        def will_do(limit: float) -> bool:
            found = self._predict(self._equal(limit), best.strategy)
            return found.is_safe and found.seconds <= (1 + _NEARLY) * ample

        knee = None if will_do(limit) else _rounded_up(_least(will_do, limit))
        return self._predict(self._equal(knee), best.strategy) if knee else None

    def unequal(self, limit: int, best: Prediction) -> tuple[Shape, Prediction] | None:
        """As many workers, of which only some have that limit, if this saves much memory and little time."""
        found = []
        for large in {1, self._count // 4, self._count // 2} - {0, self._count}:

            def shape(small: float, large: int = large) -> Shape:
                return self._equal(limit)[:large] + self._equal(small)[large:]

            def will_do(small: float, shape: Callable[[float], Shape] = shape) -> bool:
                mixed = self._predict(shape(small), "adaptive")
                return small >= limit or (mixed.is_safe and mixed.seconds <= (1 + _NEARLY) * best.seconds)

            found.append(shape(_rounded_up(_MARGIN * _least(will_do, self._floor_bytes))))
        totals = {each: sum(worker.memory_bytes for worker in each) for each in [*found, self._equal(limit)]}
        saves = totals[least := min(totals, key=totals.__getitem__)] <= (1 - _PAYS) * limit * self._count
        return (least, self._predict(least, "adaptive")) if saves else None

    def scaling(self, limit: int, strategy: str) -> tuple[int, list[Prediction]]:
        """The count past which more such workers stop paying, on hosts of their own, and the counts tried."""
        curve: list[Prediction] = []
        count, knee, before, link = 1, self._count, math.inf, self._link or DEFAULT_LINK_BYTES_PER_SECOND
        while count <= MAX_WORKERS and (before == math.inf or count <= 4 * knee):
            if found := self._of_count(WorkerShape(limit, self.threads), count, link, self._cores, strategy):
                curve.append(found)
                if found.is_safe:
                    knee, before = count if found.seconds < (1 - _PAYS) * before else knee, found.seconds
            elif curve:
                break
            count *= 2
        return knee, curve

    def rentals(self, machines: Sequence[Machine], deadline: float | None, strategy: str) -> list[Rental]:
        """For each type, the cheapest count that meets the deadline without spill or deaths. The cheapest first."""
        found = [rental for machine in machines if (rental := self._cheapest(machine, deadline, strategy))]
        return sorted(found, key=lambda rental: (rental.cost, rental.prediction.seconds))

    def _cheapest(self, machine: Machine, deadline: float | None, strategy: str) -> Rental | None:
        link = machine.link_bytes_per_second or self._link or DEFAULT_LINK_BYTES_PER_SECOND
        worker, tried = WorkerShape(machine.memory_bytes, machine.cores), dict[int, Prediction]()

        def will_do(count: int) -> bool:
            found = self._of_count(worker, count, link, None, strategy)
            if found and tried.setdefault(count, found).is_clean:
                self._clean[f"{count} x {machine.name}"] = found.seconds
            return bool(found and found.is_clean and (deadline is None or found.seconds <= deadline))

        # More machines cost more for the same job, so the fewest that will do are the cheapest.
        low, count, fastest = 0, 1, math.inf
        while not will_do(count):
            if found := tried.get(count):
                hopeless = found.failure and count >= 4 * self._count and not found.spilled_bytes
                if hopeless or (found.is_clean and found.seconds >= fastest):
                    return None
                fastest = found.seconds if found.is_clean else fastest
            if count >= MAX_WORKERS or (tried and not found):
                return None
            low, count = count, min(MAX_WORKERS, 2 * count)
        count = bisect.bisect_left(range(count), True, low + 1, key=will_do)
        return Rental(machine.name, count, count * machine.price * tried[count].seconds / HOUR, tried[count])

    def _of_count(
        self, worker: WorkerShape, count: int, link: float, cores: int | None, strategy: str
    ) -> Prediction | None:
        """None if that is too many to simulate, or too few for the workload's settings, as for a parent or copies."""
        with suppress(BallastError):
            return self._predictor.predict(Hardware((worker,) * count, link, cores), strategy, self._changed, seeds=3)
        return None

    def _least_bytes(self, strategy: str, disk_share: float = math.inf) -> float:
        return _least(lambda limit: self._is_sure(self._equal(limit), strategy, disk_share), self._floor_bytes)

    def _is_sure(self, shape: Shape, strategy: str, disk_share: float = math.inf) -> bool:
        return self._predictor.is_sure(replace(self._hosts, shape=shape), strategy, self._changed, disk_share)

    def _equal(self, limit: float) -> Shape:
        return (WorkerShape(int(limit), self.threads),) * self._count

    def _predict(self, shape: Shape, strategy: str) -> Prediction:
        return self._predictor.predict(replace(self._hosts, shape=shape), strategy, self._changed, seeds=3)


def _least(will_do: Callable[[float], bool], low: float) -> float:
    """Within 1.5%, or past ``_MOST_BYTES`` if nothing will do."""
    high = low
    while high <= _MOST_BYTES and not will_do(high):
        low, high = high, 2 * high
    while 1.015 * low < high <= _MOST_BYTES:
        middle = math.sqrt(low * high)
        low, high = (low, middle) if will_do(middle) else (middle, high)
    return high


def _first_of_the_fastest(choices: Mapping[_T, Prediction]) -> _T:
    safe = {choice: found.seconds for choice, found in choices.items() if found.is_safe}
    return next(iter([choice for choice in safe if safe[choice] <= (1 + _BEATS) * min(safe.values())] or choices))


def _rounded_up(size: float) -> int:
    """By 2% at most."""
    step = 10 ** int(math.log10(size / 50))
    return int(math.ceil(size / step) * step)

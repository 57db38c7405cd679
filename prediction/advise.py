"""Advice from predictions: how little memory is enough, which strategy, how many workers, and which machines."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dask_ballast.mapping.strategies.registry import BUILT_IN
from dask_ballast.prediction.machines import Machine
from dask_ballast.prediction.predict import DEFAULT_LINK_BYTES_PER_SECOND, Predictor
from dask_ballast.prediction.results import Prediction
from dask_ballast.prediction.simulator.hardware import Hardware
from dask_ballast.prediction.simulator.scheduler import TooLarge
from dask_ballast.store.errors import BallastError
from dask_ballast.store.schema import MAX_WORKERS, MIN_MEMORY_BYTES, WorkerShape

# Room for what the simulation misses. The advised limit is this much above the least that was clean.
_MARGIN = 1.12
_MOST_BYTES = 2**44
# Twice the workers must save this share of the time to pay, and a strategy this share to beat a safer one.
_PAYS, _BEATS = 0.2, 0.03
# The safer first.
_STRATEGIES = ("adaptive", *(name for name in BUILT_IN if name not in ("adaptive", "random")))


@dataclass(frozen=True)
class Rental:
    machine: str
    count: int
    cost: float
    prediction: Prediction


class Adviser:
    def __init__(self, predictor: Predictor, link: float | None, cores: int | None, changed: Mapping[str, str]) -> None:
        self._predictor, self._link, self._cores, self._changed = predictor, link, cores, changed
        self._count, self._threads = len(predictor.shape), predictor.shape[0].threads

    def smallest(self) -> tuple[int, list[Prediction]]:
        """The least limit for as many equal workers as the run had, and each strategy there, the best first."""
        least = {strategy: self._least_bytes(strategy) for strategy in ("adaptive", self._predictor.plain_strategy)}
        limit = _rounded_up(min(least.values()) * _MARGIN)
        tried = [self._predict(self._count, limit, strategy) for strategy in _STRATEGIES]
        # One that is clean only by luck would not be with a little less.
        safe = [p for p in tried if p.is_clean and self._predict(self._count, limit / _MARGIN, p.strategy).is_clean]
        safe = safe or sorted(tried, key=lambda each: (not each.is_clean, bool(each.failure)))[:1]
        best = next(each for each in safe if each.seconds <= (1 + _BEATS) * min(other.seconds for other in safe))
        others = sorted((each for each in tried if each is not best), key=lambda p: (not p.is_clean, p.seconds))
        return limit, [best, *others]

    def scaling(self, limit: int, strategy: str) -> tuple[int, list[Prediction]]:
        """The count past which more such workers stop paying, on hosts of their own, and the counts tried."""
        curve: list[Prediction] = []
        count, knee, before = 1, self._count, math.inf
        while count <= MAX_WORKERS and (before == math.inf or count <= 4 * knee):
            shape = (WorkerShape(limit, self._threads),) * count
            try:
                curve.append(
                    self._on(Hardware(shape, self._link or DEFAULT_LINK_BYTES_PER_SECOND, self._cores), strategy)
                )
            except TooLarge:
                break
            except BallastError:  # too few workers for its settings, as for a parent or copies
                pass
            else:
                if not (curve[-1].failure or curve[-1].worker_deaths):
                    knee = count if curve[-1].seconds < (1 - _PAYS) * before else knee
                    before = curve[-1].seconds
            count *= 2
        return knee, curve

    def rentals(self, machines: Sequence[Machine], deadline: float | None, strategy: str) -> list[Rental]:
        """For each type, the cheapest count that meets the deadline without spill or deaths. The cheapest first."""
        seconds = math.inf if deadline is None else deadline
        found = [rental for machine in machines if (rental := self._cheapest(machine, seconds, strategy))]
        return sorted(found, key=lambda rental: (rental.cost, rental.prediction.seconds))

    def _cheapest(self, machine: Machine, deadline: float, strategy: str) -> Rental | None:
        def rent(count: int) -> Rental:
            shape = (WorkerShape(machine.memory_bytes, machine.cores),) * count
            link = machine.link_bytes_per_second or self._link or DEFAULT_LINK_BYTES_PER_SECOND
            prediction = self._on(Hardware(shape, link), strategy)
            return Rental(machine.name, count, count * machine.price * prediction.seconds / 3600, prediction)

        def will_do(rental: Rental) -> bool:
            return rental.prediction.is_clean and rental.prediction.seconds <= deadline

        # More machines cost more for the same job, so the fewest that will do are the cheapest.
        low, count, fastest = 0, 1, math.inf
        while True:
            try:
                rental = rent(count)
            except TooLarge:
                return None
            except BallastError:  # too few workers for its settings
                if count >= MAX_WORKERS:
                    raise
                low, count = count, count + 1
                continue
            if will_do(rental):
                break
            hopeless = rental.prediction.failure and count >= 4 * self._count and not rental.prediction.spilled_bytes
            if (
                count >= MAX_WORKERS
                or hopeless
                or (rental.prediction.is_clean and rental.prediction.seconds >= fastest)
            ):
                return None
            fastest = rental.prediction.seconds if rental.prediction.is_clean else fastest
            low, count = count, min(MAX_WORKERS, 2 * count)
        while rental.count - low > 1:
            between = rent((low + rental.count) // 2)
            low, rental = (low, between) if will_do(between) else (between.count, rental)
        return rental

    def _least_bytes(self, strategy: str) -> float:
        def is_clean(limit: float) -> bool:
            return self._predict(self._count, limit, strategy).is_clean

        low = high = max(MIN_MEMORY_BYTES, self._predictor.idle_bytes / 0.7)
        while not is_clean(high):
            if high > _MOST_BYTES:
                raise BallastError(
                    f"run {self._predictor.run.run_id} finishes on no shape in simulation; record another"
                )
            low, high = high, 2 * high
        while high > 1.03 * low:
            middle = math.sqrt(low * high)
            low, high = (low, middle) if is_clean(middle) else (middle, high)
        return high

    def _predict(self, count: int, limit: float, strategy: str) -> Prediction:
        # The hosts are those of the recorded shape, whatever limit is being tried.
        hosts = self._predictor.hardware(self._predictor.shape, self._link, self._cores)
        shape = (WorkerShape(int(limit), self._threads),) * count
        return self._on(Hardware(shape, hosts.link_bytes_per_second, hosts.cores), strategy)

    def _on(self, hardware: Hardware, strategy: str) -> Prediction:
        return self._predictor.predict(hardware, strategy, self._changed, seeds=3)


def _rounded_up(size: float) -> int:
    """To two digits."""
    step = 10 ** (int(math.log10(size)) - 1)
    return int(math.ceil(size / step) * step)

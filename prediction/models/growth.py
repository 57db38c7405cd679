"""How each kind of task grows with a job's size, from runs at several sizes."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from dask_ballast.prediction.models.plan import Planned, ReplayPlan, Takes
from dask_ballast.store.errors import BallastError

# A fitted exponent is rounded to one of these, since extrapolation magnifies its error.
_POWERS = np.array([0, 0.5, 1, 1.5, 2, 3])
_WHOLE_POWERS = np.array([0, 1, 2, 3])
# A task's time or memory below these is mostly noise.
_CLEAR_SECONDS, _CLEAR_BYTES = 0.02, 4 * 2**20
_LEAST_SPAN = 1.5
# Growth is unsteady if the exponents between sizes differ by this much. It is refused in a kind with this share.
_DISAGREEMENT, _MATTERS = 0.75, 0.2


class Law(NamedTuple):
    """A growth law: ``share`` of the value at the largest size grows as size ** ``power``, and the rest is constant."""

    power: float = 0.0
    share: float = 1.0

    def factor(self, scale: Any) -> Any:
        return 1 - self.share + self.share * scale**self.power


@dataclass(frozen=True)
class KindGrowth:
    number: Law
    seconds: Law
    blocked: Law
    output: Law
    need: Law
    inputs: Law
    shuffled: Law
    # Its output does not grow with its inputs, and it is Dask's own, so Dask will do it as a tree.
    reduces: bool

    def grown(self, takes: Takes, scale: float) -> Takes:
        laws = (self.seconds, self.blocked, self.seconds, Law(), *[self.output] * 2, *[self.need] * 3, self.shuffled)
        return Takes(*(value * law.factor(scale) for value, law in zip(takes, laws, strict=True)))


class _KindMeans(NamedTuple):
    """One kind of task in one run: the number of its tasks, and their means. All are NaN if the run has none."""

    number: float = math.nan
    seconds: float = math.nan
    blocked: float = math.nan
    output: float = math.nan
    need: float = math.nan
    inputs: float = math.nan
    shuffled: float = math.nan


class Growth:
    def __init__(self, name: str, plans: Mapping[float, ReplayPlan]) -> None:
        """Raises BallastError where the runs do not support an answer."""
        self._name, self.sizes = name, sorted(plans)
        if self.sizes[-1] < _LEAST_SPAN * self.sizes[0]:
            self._refuse(f"its largest size is not {_LEAST_SPAN} times its least; sweep three sizes, like [1, 2, 4]")
        ordered = [plans[size] for size in self.sizes]
        self.largest, seen = ordered[-1], [_kinds(plan) for plan in ordered]
        stages = [_stages(plan) for plan in ordered]
        if stages[-1] > 2 and self._slope(stages) > 0.5:
            self._refuse("it has more stages at each size, and waits for each; let size change its data, not its loops")
        self._total_seconds = sum(it.number * (it.seconds + it.blocked) for it in seen[-1].values())
        own = {task.prefix for task in self.largest.tasks if "function" in task.notes}
        self.kinds = {
            prefix: self._kind(prefix, [each.get(prefix, _KindMeans()) for each in seen], prefix in own)
            for prefix in seen[-1]
        }
        edges = [_edges(plan) for plan in ordered]
        self.edges = {pair: self._exact([each[pair] for each in edges]) for pair in edges[-1]}
        starts = [plan.waves[0].time for plan in ordered]
        self.client = self._with_power(starts, 1.0 if self._slope(starts) > 0.25 else 0.0)
        if not any(law.power for it in self.kinds.values() for law in (it.number, it.seconds, it.blocked, it.need)):
            self._refuse("no kind of task grows with its size; use the size in the job, or run larger sizes")

    def _refuse(self, why: str) -> None:
        raise BallastError(f"--scale: the runs of {self._name} do not support an answer: {why}")

    def _kind(self, prefix: str, seen: list[_KindMeans], is_own: bool) -> KindGrowth:
        numbers, seconds, blocked, outputs, needs, inputs, shuffled = np.transpose(seen)
        if np.isnan(numbers[:-1]).all():  # such as a level of a tree, which only a larger job has
            return KindGrowth(Law(1), Law(), Law(), Law(), Law(), Law(), Law(), reduces=False)
        matters = numbers[-1] * (seconds[-1] + blocked[-1]) > _MATTERS * self._total_seconds
        if matters and not self._is_steady(numbers * np.maximum(outputs + inputs, _CLEAR_BYTES)):
            self._refuse(f"{prefix} grows otherwise from each size to the next; run larger sizes, of several chunks")
        output, given = self._exact(outputs), self._exact(inputs)
        # Measured memory and time are noisy, so they follow the exact data sizes unless they clearly differ.
        data = max(output.power, given.power)
        need = self._measured(needs, _CLEAR_BYTES, data)
        work = self._measured(seconds, _CLEAR_SECONDS, max(data, need.power))
        waits = self._measured(blocked, _CLEAR_SECONDS, 0.0)
        reduces = not is_own and not output.power
        return KindGrowth(self._exact(numbers), work, waits, output, need, given, self._exact(shuffled), reduces)

    def _is_steady(self, values: np.ndarray) -> bool:
        steps = [math.log(b / a) / math.log(t / s) for (s, a), (t, b) in pairwise(self._points(values))]
        return not steps or max(steps) - min(steps) <= _DISAGREEMENT

    def _points(self, values: np.ndarray | list[float] | list[int]) -> list[tuple[float, float]]:
        return [(size, float(value)) for size, value in zip(self.sizes, values, strict=True) if value > 0]

    def _slope(self, values: np.ndarray | list[float] | list[int]) -> float:
        if len(points := self._points(values)) < 2:
            return 0.0
        return math.log(points[-1][1] / points[0][1]) / math.log(points[-1][0] / points[0][0])

    def _exact(self, values: np.ndarray | list[int]) -> Law:
        """A straight line if that fits, as it does a fixed part and a growing one; else a plain power."""
        points, slope = self._points(values), self._slope(values)
        if slope < 0.15:
            return Law()
        line = self._with_power(values, 1.0)
        misses = [abs(points[-1][1] * line.factor(size / points[-1][0]) / value - 1) for size, value in points]
        # Two points always fit a line, so a steep one, such as n - 1 borders between n chunks, needs three.
        is_line = max(misses) < 0.04 and (slope < 1.25 or len(points) > 2)
        return line if is_line else Law(_nearest(slope, _POWERS[1:]))

    def _measured(self, values: np.ndarray, clear: float, expected: float) -> Law:
        slope = self._slope(values)
        differs = values[-1] > clear and abs(slope - expected) > 0.6
        power = _nearest(slope, _WHOLE_POWERS) if differs else expected
        # One outlier must not make the growth quadratic.
        if len(self._points(values)) < np.isfinite(values).sum() or not self._is_steady(values):
            power = min(power, max(expected, 1.0))
        law = self._with_power(values, power)
        # Noise would otherwise be fitted as a constant term.
        return law._replace(share=max(law.share, 0.75)) if values[-1] > clear else law

    def _with_power(self, values: np.ndarray | list[float] | list[int], power: float) -> Law:
        if not power or len(points := self._points(values)) < 2:
            return Law(power)
        (least, first), (most, last) = points[0], points[-1]
        return Law(power, float(np.clip((1 - first / last) / (1 - (least / most) ** power), 0, 1.25)))


def _nearest(slope: float, powers: np.ndarray) -> float:
    return float(powers[np.abs(powers - slope).argmin()])


def input_bytes(task: Planned, tasks: Mapping[int, Planned]) -> float:
    return sum(tasks[number].takes.output_bytes for number in task.needs if number in tasks)


def _kinds(plan: ReplayPlan) -> dict[str, _KindMeans]:
    tasks, rows = {task.number: task for task in plan.tasks}, defaultdict(list)
    for task in tasks.values():
        it = task.takes
        times = (it.cpu_seconds + it.helper_seconds, it.blocked_seconds)
        rows[task.prefix].append((*times, it.output_bytes, it.need_bytes, input_bytes(task, tasks), it.shuffled_bytes))
    return {prefix: _KindMeans(len(its), *np.mean(its, axis=0)) for prefix, its in rows.items()}


def _edges(plan: ReplayPlan) -> Counter[tuple[str, str]]:
    prefixes = {task.number: task.prefix for task in plan.tasks}
    return Counter((prefixes[need], task.prefix) for task in plan.tasks for need in task.needs if need in prefixes)


def _stages(plan: ReplayPlan) -> int:
    """The number of submissions that the client made after all its earlier tasks had ended."""
    count, busy_until = 0, 0.0
    for wave in plan.waves:
        if stops := [task.stop for task in wave.tasks if task.stop < math.inf]:
            count += wave.time >= busy_until
            busy_until = max(busy_until, *stops)
    return count

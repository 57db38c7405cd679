"""Confidence intervals for the ratio of B to A, and the verdict on whether they differ."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

# Above 95%, so that identical pairs stay under 5% of false alarms when the noise is not quite log-normal.
CONFIDENCE = 0.98
Verdict = Literal["lower", "higher", "no-difference", "inconclusive", "too-few-runs"]
# An interval that contains 1 means "no difference" only if it lies within _SAME_FACTOR of 1. An upper bound more than
# _USELESS_FACTOR times the ratio (or 1, if that is larger) is not reported.
_SAME_FACTOR, _USELESS_FACTOR = 1.25, 100
# A's values and B's, for one variant that both have.
Pair = tuple[Sequence[float], Sequence[float]]


@dataclass(frozen=True)
class Difference:
    """The ratio of ``b`` to ``a``, with its confidence interval. A ratio to zero, or without runs, is None."""

    ratio: float | None
    low: float | None
    high: float | None
    verdict: Verdict
    a: float | None = None
    b: float | None = None


def typical(values: Iterable[float]) -> float:
    """The geometric mean, or the arithmetic mean if any value is zero. Missing values are ignored."""
    known = np.array([value for value in values if value is not None and not math.isnan(value)], float)
    if not len(known):
        return math.nan
    return float(np.exp(np.log(known).mean()) if 0 < known.min() < known.max() else known.mean())


def _overall(variants: Sequence[Iterable[float]]) -> float | None:
    return None if math.isnan(value := typical(map(typical, variants))) else value


def difference(pairs: Sequence[Pair]) -> Difference:
    """Welch's interval, with equal weight for each variant. It uses logarithms unless a value is zero."""
    from scipy.special import stdtrit  # here, so that opening a store does not wait for SciPy

    sides = [(np.asarray(a, float), np.asarray(b, float)) for a, b in pairs if len(a) and len(b)]
    values = [_overall([pair[side] for pair in sides or pairs]) for side in (0, 1)]
    if not sides:
        return Difference(None, None, None, "too-few-runs", *values)
    positive = all(side.min() > 0 for pair in sides for side in pair)
    if positive:
        sides = [(np.log(a), np.log(b)) for a, b in sides]
    else:
        values = [float(np.mean([pair[side].mean() for pair in sides])) for side in (0, 1)]
    base = values[0]
    change = float(np.mean([b.mean() - a.mean() for a, b in sides]))

    def as_ratio(value: float) -> float | None:
        if positive:
            return math.exp(min(value, 700))
        return max(0.0, 1 + value / base) if base else 1.0 if value == 0 else None

    samples = [side for pair in sides for side in pair]
    if min(map(len, samples)) < 2:
        return Difference(as_ratio(change), None, None, "too-few-runs", *values)
    variances = np.array([side.var(ddof=1) / len(side) for side in samples])
    margin = 0.0
    if variances.sum() > 1e-24:
        degrees_of_freedom = variances.sum() ** 2 / sum(
            v**2 / (len(side) - 1) for v, side in zip(variances, samples, strict=True)
        )
        margin = float(stdtrit(degrees_of_freedom, (1 + CONFIDENCE) / 2) * math.sqrt(variances.sum()) / len(sides))
    ratio, low, high = as_ratio(change), as_ratio(change - margin), as_ratio(change + margin)
    unbounded = high is None or high > _USELESS_FACTOR * max(1, ratio or 1)
    if abs(change) > margin + 1e-12:
        return Difference(ratio, low, None if unbounded else high, "higher" if change > 0 else "lower", *values)
    if low is None or high is None or unbounded:
        return Difference(ratio, None, None, "inconclusive", *values)
    same = low >= 1 / _SAME_FACTOR and high <= _SAME_FACTOR
    return Difference(ratio, low, high, "no-difference" if same else "inconclusive", *values)

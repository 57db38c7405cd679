"""The five-phase model of a query's time, from statistics of the query and the index alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls

if TYPE_CHECKING:
    from dask_ballast.workloads.text.messages import Plan
    from dask_ballast.workloads.text.shard import Shard

Vector = NDArray[np.float64]
# A row for each query, or for each group of queries, by phase.
Counts = dict[str, Vector]
PHASES = ("read", "accumulate", "sort", "transfer", "merge")
# The search's threshold starts at a known value, and rises by some factor that only searching would tell.
_RISES = (1.0, 1.15, 1.35, 1.7)
_QUANTILES = np.linspace(0, 1, 33)


def counts(shard: Shard, plan: Plan, top: int) -> Counts:
    """What each phase of each query is expected to handle."""
    slots, lengths = shard.slots(plan.terms), np.diff(shard.indptr)
    impacts = {
        slot: np.quantile(shard.impacts[shard.indptr[slot] : shard.indptr[slot + 1]], _QUANTILES)
        for slot in set(slots.tolist())
    }
    has_bitmap, rows = shard.lists[5] >= 0, []
    for first, last in zip(plan.indptr[:-1], plan.indptr[1:], strict=True):
        own, weights = slots[first:last], plan.weights[first:last]
        order = np.argsort(-shard.maxima[own] * weights, kind="stable")
        own, weights = own[order], weights[order]
        scores = [impacts[slot] * weight for slot, weight in zip(own, weights, strict=True)]
        threshold = max(1, (shard.kth[own] * weights).max())
        passes = [_pruned(scores, lengths[own], has_bitmap[own], threshold * rise, top) for rise in _RISES]
        rows.append([1, len(own), min(top, lengths[own].sum()), *np.concatenate(passes)])
    table = np.array(rows, float).reshape(len(rows), 3 + 5 * len(_RISES))
    by_hits = np.column_stack([table[:, 0], table[:, 2]])
    sorting = np.column_stack([by_hits, table[:, 2] * np.log2(table[:, 2] + 1)])
    return {"read": table[:, :2], "accumulate": table, "sort": sorting, "transfer": by_hits, "merge": sorting}


def _pruned(scores: list[Vector], lengths: Vector, bitmaps: NDArray[Any], threshold: float, top: int) -> Vector:
    """Postings scanned, probes of bitmaps, probes of plain lists, postings skipped in those, and changes of the heap.

    A candidate is taken to gain nothing from later lists, which nearly all do not.
    """
    left = np.append(np.cumsum([score[-1] for score in scores][::-1])[::-1], 0)
    found = np.zeros(5)
    for at in np.flatnonzero(left[:-1] >= threshold):
        alive = lengths[at] * (1 - np.interp(threshold - left[at + 1 :], scores[at], _QUANTILES, left=0))
        probes, dense = alive[:-1], bitmaps[at + 1 :]
        skipped = (lengths[at + 1 :] * np.minimum(1, probes))[~dense].sum()
        found += (lengths[at], probes[dense].sum(), probes[~dense].sum(), skipped, top * np.log1p(alive[-1] / top))
    return found


def summed(per_query: Counts, groups: Sequence[NDArray[Any]]) -> Counts:
    """For groups that are answered together: their sums, and a one for the call itself."""
    return {phase: np.array([[1, *rows[group].sum(axis=0)] for group in groups]) for phase, rows in per_query.items()}


def fit(groups: Counts, seconds: Mapping[str, Vector]) -> dict[str, list[float]]:
    """A regression for each phase, of the relative error, in which nothing has a negative cost."""
    fitted = {}
    for phase in PHASES:
        rows = groups[phase] / np.maximum(seconds[phase], 1e-9)[:, None]
        scales = np.maximum(rows.max(axis=0), 1e-300)
        fitted[phase] = (nnls(rows / scales, np.ones(len(rows)), maxiter=10_000)[0] / scales).tolist()
    return fitted


def simulate(fitted: Mapping[str, Sequence[float]], groups: Counts) -> dict[str, Vector]:
    return {phase: groups[phase] @ np.array(fitted[phase]) for phase in PHASES}


def disk_seconds(disk: Mapping[str, Any], lists: int, blocks: float, chance: np.random.Generator) -> float:
    """Each list's first block is drawn from the measured seeks, and its others take the commonest time."""
    drawn = chance.choice(disk["seek_seconds"], min(max(1, lists), 10_000))
    return float(drawn.mean() * lists + max(0.0, blocks - lists) * disk["block_seconds"])


def relative_deviation(simulated: Vector, measured: Vector) -> float:
    return float(np.sqrt(np.mean((simulated / measured - 1) ** 2)))

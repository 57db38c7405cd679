"""A regression model of a query's time in five phases, from statistics of the query and the index alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls

from dask_ballast.workloads.text.query_work import ODDS, WORK, Pruning, Vector

if TYPE_CHECKING:
    from dask_ballast.workloads.text.messages import QueryPlan
    from dask_ballast.workloads.text.shard import Shard

# A row for each query, or for each group of queries, by phase.
Counts = dict[str, Vector]
PHASES = ("read", "accumulate", "sort", "transfer", "merge")


def counts(shard: Shard, plan: QueryPlan, top: int) -> Counts:
    """What each phase of each query is expected to handle."""
    slots, lengths = shard.slots(plan.terms), np.diff(shard.indptr)
    pruning, rows = Pruning(shard, top), []
    for first, last in zip(plan.indptr[:-1], plan.indptr[1:], strict=True):
        own = slots[first:last]
        rows.append([1, len(own), min(top, lengths[own].sum()), *pruning.expected(own, plan.weights[first:last])])
    table = np.array(rows, float).reshape(len(rows), 3 + len(WORK) * len(ODDS))
    by_hits = np.column_stack([table[:, 0], table[:, 2]])
    sorting = np.column_stack([by_hits, table[:, 2] * np.log2(table[:, 2] + 1)])
    return {"read": table[:, :2], "accumulate": table, "sort": sorting, "transfer": by_hits, "merge": sorting}


def summed(per_query: Counts, groups: Sequence[NDArray[Any]]) -> Counts:
    """The counts of groups of queries that are answered together, after a column of ones for the call's fixed cost."""
    return {phase: np.array([[1, *rows[group].sum(axis=0)] for group in groups]) for phase, rows in per_query.items()}


def fit(groups: Counts, seconds: Mapping[str, Vector]) -> dict[str, list[float]]:
    """Fit each phase's costs by non-negative least squares on the relative error."""
    fitted = {}
    for phase in PHASES:
        rows = groups[phase] / np.maximum(seconds[phase], 1e-9)[:, None]
        scales = np.maximum(rows.max(axis=0), 1e-300)
        fitted[phase] = (nnls(rows / scales, np.ones(len(rows)), maxiter=10_000)[0] / scales).tolist()
    return fitted


def simulate(fitted: Mapping[str, Sequence[float]], groups: Counts) -> dict[str, Vector]:
    return {phase: groups[phase] @ np.array(fitted[phase]) for phase in PHASES}


def unit_seconds(fitted: Mapping[str, Sequence[float]], per_query: Counts) -> dict[str, float]:
    """The fitted cost per list, worker visit, posting and hit: the quantities that partitioning changes."""
    spent = {phase: per_query[phase].sum(axis=0) * np.array(fitted[phase][1:]) for phase in PHASES}
    queries, lists, hits, *work = per_query["accumulate"].sum(axis=0)
    scanned = np.mean(work[:: len(WORK)])
    return {
        "list": float(spent["read"].sum() / lists),
        # Every worker that a query visits pays this, however short its part of the lists is.
        "visit": float(spent["accumulate"][:3].sum() / queries),
        "posting": float(spent["accumulate"][3:].sum() / max(1.0, scanned)),
        "sort": float(spent["sort"].sum() / max(1.0, hits)),
        "merge": float(spent["merge"].sum() / max(1.0, hits)),
    }


def disk_seconds(disk: Mapping[str, Any], lists: int, blocks: float, chance: np.random.Generator) -> float:
    """The time to read lists from disk: a sampled seek for each list, and the modal time for each other block."""
    drawn = chance.choice(disk["seek_seconds"], min(max(1, lists), 10_000))
    return float(drawn.mean() * lists + max(0.0, blocks - lists) * disk["block_seconds"])


def relative_deviation(simulated: Vector, measured: Vector) -> float:
    return float(np.sqrt(np.mean((simulated / measured - 1) ** 2)))

"""The supersteps of a query run, for the engine and the simulator alike.

A batch is planned by its rankers in one superstep, searched in the next, relayed in as many more as it needs, and
merged in the last. A query's *ranker* is the worker that plans it and merges its hits.
In each superstep a new batch enters, and every worker sends one message to every other.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np
from numpy.typing import NDArray

from dask_ballast.mapping.strategies.strategy import BUCKETS, Demand
from dask_ballast.workloads.supersteps.parts import at_home, by_pair

# The worker that admits queries as they arrive, and divides them among the rankers.
BROKER = 0
# The name of the workers' long tasks.
ROUND = "query-round"
# A hit in a heap, and again in a message.
_BYTES_PER_HIT = 40
# Planning a query takes about as long as reading this many postings, and so does merging this many hits.
_POSTINGS_PER_QUERY, _HITS_PER_QUERY = 300, 50
# Limits on a round: a lost worker makes it run again, and its answers stay on the workers until it ends.
_ROUND_QUERIES, _ROUND_HITS, _ROUND_BATCHES, _ROUND_SECONDS = 100_000, 2_000_000, 1000, 10.0


class QueryOutline(TypedDict):
    top: int
    batch: int
    planning_seconds: float
    # The size of each worker's copy.
    lexicon_bytes: NotRequired[int]


class StepCommand(NamedTuple):
    """What the broker tells all workers at the start of a superstep."""

    # Worker ``w`` is the ranker of the entering queries from ``cuts[w]`` to ``cuts[w + 1]``.
    cuts: NDArray[Any]
    # The worker for each home's buckets of queries; None where all stay at home.
    table: NDArray[Any] | None


def step_demand(names: Sequence[str], queries: int, top: int) -> Demand:
    size = queries * top * _BYTES_PER_HIT
    return Demand(dict.fromkeys(names, size), size * len(names))


def rounds(arrivals: NDArray[Any], batch_size: int, top: int) -> Iterator[range]:
    """The range of queries in each round."""
    batches = min(_ROUND_BATCHES, max(1, min(_ROUND_QUERIES, _ROUND_HITS // top) // batch_size))
    first = 0
    while first < len(arrivals):
        last = batch_end(arrivals, first, batches * batch_size, arrivals[first] + _ROUND_SECONDS)
        yield range(first, last)
        first = last


def batch_end(arrivals: NDArray[Any], taken: int, batch_size: int, now: float) -> int:
    """The end of the batch that starts at query ``taken``, among the queries that have arrived by ``now``."""
    return max(taken, min(taken + batch_size, int(np.searchsorted(arrivals, now, side="right"))))


def step_command(queries: range, loads: NDArray[Any], table: NDArray[Any], top: int) -> StepCommand:
    """Divide the queries among rankers, most to the least loaded. ``loads`` has each home's pending postings."""
    workers = len(table)
    pending = loads @ by_pair(table, np.full(table.shape, 1 / BUCKETS))
    pending = pending / (_POSTINGS_PER_QUERY * (1 + top / _HITS_PER_QUERY))
    level = ((len(queries) + np.cumsum(np.sort(pending))) / np.arange(1, workers + 1)).min()
    ends = np.rint(np.cumsum(np.maximum(0, level - pending))).astype(np.int64)
    cuts = np.concatenate([[queries.start], queries.start + ends[:-1], [queries.stop]])
    return StepCommand(cuts, table if (table != at_home(workers)).any() else None)

"""Before each hop the parent counts the frontier, asks the strategy, and tells every worker what to do."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dask_ballast.mapping.strategies.strategy import BUCKETS
from dask_ballast.workloads.graph import kernels
from dask_ballast.workloads.graph.algorithm import State
from dask_ballast.workloads.graph.fragment import Atlas
from dask_ballast.workloads.graph.models import Flows, Table
from dask_ballast.workloads.supersteps.compiled import Array


class Census(NamedTuple):
    """Of one keeper's frontier."""

    # The buckets that have entries, and their entries, edge visits and distinct edges.
    buckets: Array
    counts: Array
    lane_visits: Array
    # A user's state may have a block that is not by source, and then the lanes cannot be sliced.
    by_lane: bool


# A sender and a receiver.
Pairs = list[tuple[int, int]]


class HopCommand(NamedTuple):
    """One hop. It is sent to every worker, so it is plain and small."""

    # None if it has not changed.
    table: Table | None
    frontier: Pairs
    rows: Pairs
    state: Pairs
    cuts: list[int]

    @staticmethod
    def of(table: Table | None, flows: Flows, cuts: list[int]) -> HopCommand:
        frontier, rows, state = ([*zip(*(end.tolist() for end in flow.nonzero()), strict=True)] for flow in flows)
        return HopCommand(table, frontier, rows, state, cuts)


def take_census(state: State, atlas: Atlas, direction: str) -> Census:
    frontier, counts = state["frontier"], np.zeros((atlas.homes * BUCKETS, 3), np.int64)
    degrees = atlas.degrees[direction]
    visits = kernels.census(frontier.indptr, frontier.vertices, atlas.home, atlas.bucket, BUCKETS, degrees, counts)
    buckets = counts[:, 0].nonzero()[0]
    return Census(buckets, counts[buckets], visits, all(block.lanes == frontier.lanes for block in state.values()))


def add_up(censuses: list[Census], homes: int) -> tuple[Array, Array]:
    """The three counts by home and bucket, and each lane's visits. A bucket has one keeper."""
    counts = np.zeros((homes * BUCKETS, 3), np.int64)
    for census in censuses:
        counts[census.buckets] = census.counts
    return counts.T.reshape(3, homes, BUCKETS), np.asarray(sum(census.lane_visits for census in censuses))

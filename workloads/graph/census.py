"""The messages that plan a hop.

Each worker sends counts of its frontier (a ``Census``) to the parent, the worker that coordinates the traversal. The
parent adds them up, asks the strategy for a table, and broadcasts a ``HopCommand``.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dask_ballast.mapping.strategies.strategy import BUCKETS
from dask_ballast.workloads.graph import kernels
from dask_ballast.workloads.graph.algorithm import State
from dask_ballast.workloads.graph.fragment import VertexInfo
from dask_ballast.workloads.graph.models import Flows, Table
from dask_ballast.workloads.supersteps.compiled import Array


class Census(NamedTuple):
    """Counts of the frontier that one worker holds."""

    # The non-empty buckets, and for each its entries, edge visits and distinct edges.
    buckets: Array
    counts: Array
    lane_visits: Array
    # Whether every block of the state has the frontier's lanes. If a user's block does not, lanes cannot be sliced.
    by_lane: bool


# The (sender, receiver) pairs of workers that exchange a message.
Pairs = list[tuple[int, int]]


class HopCommand(NamedTuple):
    """The plan of one hop. It is broadcast to every worker, so it uses small built-in types."""

    # The strategy's table, or None if it has not changed.
    table: Table | None
    frontier: Pairs
    rows: Pairs
    state: Pairs
    # The bounds of the slices of lanes.
    cuts: list[int]

    @staticmethod
    def of(table: Table | None, flows: Flows, cuts: list[int]) -> HopCommand:
        frontier, rows, state = ([*zip(*(end.tolist() for end in flow.nonzero()), strict=True)] for flow in flows)
        return HopCommand(table, frontier, rows, state, cuts)


def take_census(state: State, vertex_info: VertexInfo, direction: str) -> Census:
    frontier, counts = state["frontier"], np.zeros((vertex_info.homes * BUCKETS, 3), np.int64)
    degrees = vertex_info.degrees[direction]
    visits = kernels.census(
        frontier.indptr, frontier.vertices, vertex_info.home, vertex_info.bucket, BUCKETS, degrees, counts
    )
    buckets = counts[:, 0].nonzero()[0]
    return Census(buckets, counts[buckets], visits, all(block.lanes == frontier.lanes for block in state.values()))


def add_up(censuses: list[Census], homes: int) -> tuple[Array, Array]:
    """The three counts by home and bucket, and each lane's edge visits. Each bucket is in at most one census."""
    counts = np.zeros((homes * BUCKETS, 3), np.int64)
    for census in censuses:
        counts[census.buckets] = census.counts
    return counts.T.reshape(3, homes, BUCKETS), np.asarray(sum(census.lane_visits for census in censuses))

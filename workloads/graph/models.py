"""The three processing models, as the engine and the simulator both follow them.

They differ in where state lives, and in how long partial sums are held. A table is an array of homes by buckets,
which holds the number of a worker.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np
from numpy.typing import NDArray

from dask_ballast.workloads.supersteps.parts import at_home, by_pair

Table = NDArray[np.uint16]


class HopCounts(TypedDict):
    step: int
    lanes: int
    entries: int
    visits: int
    edges: int
    # The entries of all workers' partial sums, and the state after the hop. Runs of release 0.1 have them as tasks.
    sums: NotRequired[int]
    state_bytes: NotRequired[int]


class GraphOutline(TypedDict):
    vertices: int
    whole_numbers: bool
    weighted: bool
    # Whether it recommends, and whether every vertex has a lane.
    ranked: NotRequired[bool]
    lane_each: NotRequired[bool]
    steps: NotRequired[list[HopCounts]]


class Flows(NamedTuple):
    """What one hop moves, by sender and receiver. What stays is on the diagonal."""

    frontier: NDArray[Any]
    rows: NDArray[Any]
    state: NDArray[Any]

    @property
    def working(self) -> NDArray[Any]:
        """Each worker's part of the frontier. Each that has any sends partial sums to each that keeps any state."""
        return np.asarray(self.rows.sum(axis=0))

    @property
    def keeping(self) -> NDArray[Any]:
        return np.asarray(self.state.sum(axis=0))


class Routes(NamedTuple):
    """Who holds each vertex's state before a hop, who processes the vertex, and who keeps its state afterwards."""

    holders: Table
    processors: Table
    keepers: Table

    def flows(self, frontier: NDArray[Any], state: NDArray[Any]) -> Flows:
        """From each bucket's weight in the frontier and in the state."""
        return Flows(
            by_pair(self.processors, frontier, origins=self.holders),
            by_pair(self.processors, frontier),
            by_pair(self.keepers, state, origins=self.holders),
        )


@dataclass(frozen=True)
class Model:
    # From the strategy's table and the parent.
    keepers: Callable[[Table, int], Table]
    # Whether the strategy's table says where the next frontier goes, and not where this one is processed.
    maps_ahead: bool = False
    # Whether each slice of the lanes is sent, merged and applied before the next is made. Otherwise a worker
    # finishes all its partial sums before it sends any, and a keeper has its whole inbox before it applies any.
    streams: bool = False

    def routes(self, holders: Table, table: Table, parent: int) -> Routes:
        return Routes(holders, holders if self.maps_ahead else table, self.keepers(table, parent))


MODELS: dict[str, Model] = {
    # The parent holds all state, hands out the frontier, and joins the results.
    "fork-join": Model(np.full_like),
    # A vertex's state and inbox are on the worker that the strategy picks for it, and move with the table.
    "pregel": Model(lambda table, parent: table, maps_ahead=True),
    # Distributed partitioned merge: homes hold the values and merge their own sums; the parent only counts.
    "dpm": Model(lambda table, parent: at_home(len(table)), streams=True),
}

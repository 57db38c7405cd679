"""The three processing models (fork-join, Pregel and DPM), shared by the engine and the simulator.

They differ in where state lives, and in how long partial sums are held. A table is an array of homes by buckets,
which holds the number of a worker. A vertex's *keeper* is the worker that holds its state, and the *parent* is the
worker that coordinates the traversal.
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
    # The entries in all workers' partial sums, and the size of the state after the hop. Runs of release 0.1 lack both,
    # and have them as task outputs.
    sums: NotRequired[int]
    state_bytes: NotRequired[int]
    # The CPU time of all workers in the algorithm's update, and in moving the frontier, its rows and the state.
    update_ns: NotRequired[int]
    moving_ns: NotRequired[int]
    # How often the keepers pooled a value.
    pools: NotRequired[int]


class GraphOutline(TypedDict):
    vertices: int
    whole_numbers: bool
    weighted: bool
    # Whether the algorithm is a recommender, and whether every vertex has a lane.
    ranked: NotRequired[bool]
    lane_each: NotRequired[bool]
    steps: NotRequired[list[HopCounts]]


class Flows(NamedTuple):
    """What one hop moves, as matrices of senders by receivers. The diagonal is what stays on its worker."""

    frontier: NDArray[Any]
    rows: NDArray[Any]
    state: NDArray[Any]

    @property
    def working(self) -> NDArray[Any]:
        """The amount of the frontier that each worker expands. Each such worker sends partial sums to every keeper."""
        return np.asarray(self.rows.sum(axis=0))

    @property
    def keeping(self) -> NDArray[Any]:
        """The amount of the state that each worker keeps after the hop."""
        return np.asarray(self.state.sum(axis=0))


class Routes(NamedTuple):
    """Who holds each vertex's state before a hop, who processes the vertex, and who keeps its state afterwards."""

    holders: Table
    processors: Table
    keepers: Table

    def flows(self, frontier: NDArray[Any], state: NDArray[Any]) -> Flows:
        """The flows, given each bucket's weight in the frontier and in the state."""
        return Flows(
            by_pair(self.processors, frontier, origins=self.holders),
            by_pair(self.processors, frontier),
            by_pair(self.keepers, state, origins=self.holders),
        )


@dataclass(frozen=True)
class Model:
    # Gives the table of keepers, from the strategy's table and the parent's number.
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

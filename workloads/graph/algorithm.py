"""The base class of graph algorithms. An algorithm knows neither the processing model nor the strategy."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from dask_ballast.workloads.graph.block import Block, Combine, merged
from dask_ballast.workloads.supersteps.compiled import Array

if TYPE_CHECKING:
    from dask_ballast.workloads.graph.spool import Edges

# An algorithm's blocks by name. The one called "frontier" is sent along the edges in the next superstep.
# A recommender never recommends a vertex that is in the block called "known".
State = dict[str, Block]


@dataclass(frozen=True)
class Hop:
    """What one superstep does with the frontier's values.

    Parameters
    ----------
    direction
        The edges that it follows. Under ``"both"``, a neighbour in both directions is reached twice.
    divided
        Divide each value evenly among its vertex's edges.
    """

    direction: Literal["out", "in", "both"] = "out"
    divided: bool = False


@dataclass(frozen=True)
class Scope:
    """The vertices that one call of ``start`` or ``update`` is responsible for: all of them, or any subset."""

    vertex_count: int
    # A lane per source, holding that source with the value 1 if it is in this scope.
    seeds: Block
    _vertices: Callable[[], Array]
    _all_gather: Callable[[Any], list[Any]]

    @property
    def vertices(self) -> Array:
        return self._vertices()

    def totals(self, block: Block) -> Array:
        """Each lane's sum over all scopes. In ``update``, every scope must make the same calls of this and ``best``."""
        own = np.bincount(block.per_entry(np.arange(block.lanes)), block.values, block.lanes)
        return np.asarray(sum(self._all_gather(own)))

    def best(self, block: Block, count: int) -> Block:
        """The block's entries that are in ``top(count)`` of all scopes together."""
        own = block.top(count)
        return own.where(own.lookup(merged(self._all_gather(own), "sum", own.values.dtype).top(count), 0) > 0)


@dataclass(frozen=True)
class Algorithm:
    """A graph algorithm in supersteps. Subclass it, and write ``hop``, ``start`` and ``update``.

    Vertices are numbered in the order of their ids.

    Parameters
    ----------
    iterations
        The number of supersteps, for an algorithm that iterates.
    damping
        The chance that a random walk follows an edge, for an algorithm that restarts.
    """

    iterations: int = 20
    damping: float = 0.85

    # "many": a recommender, with a lane per source; "one" or "none": a value for every vertex.
    # "each": a value for every vertex too, worked out with every vertex as the source of a lane.
    sources: ClassVar[Literal["many", "one", "none", "each"]] = "many"
    dtype: ClassVar[type[np.int64 | np.float64]] = np.float64
    combine: ClassVar[Combine] = "sum"
    directions: ClassVar[tuple[str, ...]] = ("out",)
    # Edge weights multiply the values under ``combine = "sum"``, and are added to them under ``"min"``.
    weighted: ClassVar[bool] = False
    ignores_direction: ClassVar[bool] = False
    ignores_loops: ClassVar[bool] = False
    # Whether the answer's values are vertex numbers, which are then reported as ids.
    values_are_vertices: ClassVar[bool] = False
    # The value of a vertex that the answer leaves out.
    unreached: ClassVar[Any] = 0

    def hop(self, step: int) -> Hop | None:
        """What superstep ``step`` does, from 0; None ends the traversal, as an empty frontier does."""
        return Hop()

    def start(self, scope: Scope) -> State:
        """The blocks by name before the first superstep. The one called ``frontier`` is sent along the edges."""
        raise NotImplementedError

    def update(self, step: int, scope: Scope, state: State, inbox: Block, stranded: Array) -> State:
        """The state after superstep ``step``.

        ``inbox`` has the combined values that reached this scope's vertices. ``stranded`` has, for each lane, the sum
        that a divided hop could not send because its vertices have no edges.
        """
        raise NotImplementedError

    def settle(self, state: State) -> State:
        """Apply a rule that compares lanes. It gets all lanes together, whereas ``update`` may get them in slices."""
        return state

    def answer(self, state: State) -> Block:
        """The result, from the state after the last superstep."""
        return state["frontier"]

    def reference(self, edges: Edges, source: int | None) -> Array | None:
        """Every vertex's value for one source, worked out plainly and serially. None skips the check."""
        return None

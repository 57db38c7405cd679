"""Sends a frontier's values along the edges, on one worker."""

from __future__ import annotations

from typing import Any

import numpy as np

from dask_ballast.workloads.graph import kernels
from dask_ballast.workloads.graph.algorithm import Algorithm, Hop
from dask_ballast.workloads.graph.block import Accumulator, Block
from dask_ballast.workloads.graph.fragment import NO_ROWS, Fragment, NeighbourLists, VertexInfo
from dask_ballast.workloads.supersteps.compiled import Array, ranges

_INT32_MAX = np.iinfo(np.int32).max


def cut_rows(rows: NeighbourLists, vertices: Array) -> NeighbourLists:
    """Copy the rows of ``vertices`` for another worker, so that it never has to fetch the whole fragment."""
    indptr, edges = ranges(rows.indptr, np.searchsorted(rows.vertices, vertices))
    return NeighbourLists(
        vertices, indptr, rows.neighbours[edges], rows.weights[edges] if len(rows.weights) else rows.weights
    )


class Expander:
    def __init__(self, fragment: Fragment, vertex_info: VertexInfo, algorithm: Algorithm) -> None:
        self._fragment, self._vertex_info, self._algorithm = fragment, vertex_info, algorithm
        # By direction, the offset of each vertex's row. Offsets past the end of the own rows point into the fetched
        # rows.
        self._starts: dict[str, Array] = {}
        self._fetched = NO_ROWS

    def use(self, direction: str, fetched: NeighbourLists) -> None:
        """Set the rows that were fetched from other workers. Call it before each hop."""
        own = self._fragment[direction]
        if direction not in self._starts:
            self._starts[direction] = np.empty(len(self._vertex_info.home), np.int64)
            self._starts[direction][own.vertices] = own.indptr[:-1]
        if len(fetched.vertices):
            self._starts[direction][fetched.vertices] = fetched.indptr[:-1] + len(own.neighbours)
        self._fetched = fetched

    def expand(self, frontier: Block, hop: Hop) -> tuple[Block, Array, int]:
        """Returns the partial sums, each lane's sum at vertices without edges, and the number of edges visited."""
        algorithm, degrees = self._algorithm, self._vertex_info.degrees[hop.direction]
        values, stranded = frontier.values.astype(algorithm.dtype, copy=False), np.zeros(frontier.lanes)
        if hop.divided:
            values = kernels.divided((frontier.indptr, frontier.vertices, values), degrees, stranded)
        frontier = frontier.with_values(values)
        visits = kernels.lane_visits(frontier.indptr, frontier.vertices, degrees)
        sums = Accumulator(len(degrees), visits, algorithm.combine, _narrowest(algorithm, frontier))
        own, fetched = self._fragment[hop.direction], self._fetched
        kernels.expand(
            frontier.arrays,
            visits,
            self._starts[hop.direction],
            degrees,
            (own.neighbours, own.weights),
            (fetched.neighbours, fetched.weights),
            algorithm.combine == "min",
            sums.sums,
            sums.identity,
            sums.out,
        )
        return sums.block(), stranded, int(visits.sum())


def _narrowest(algorithm: Algorithm, frontier: Block) -> np.dtype[Any]:
    """32 bits where no partial result can need more, which halves the values on the wire and in the cache."""
    if frontier.values.dtype.kind != "i" or algorithm.weighted:
        return frontier.values.dtype
    largest = max(int(frontier.values.max(initial=0)), -int(frontier.values.min(initial=0)))
    senders = 1 if algorithm.combine == "min" else int(np.diff(frontier.indptr).max())
    return np.dtype(np.int32 if largest * senders < _INT32_MAX else np.int64)

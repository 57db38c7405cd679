"""Builds a worker's fragment of the graph. Each worker reads the whole source and keeps only its own edges."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from dask_ballast.workloads.graph import layouts
from dask_ballast.workloads.graph.algorithm import Algorithm
from dask_ballast.workloads.graph.numbering import Numbering
from dask_ballast.workloads.graph.source import EdgeBatch, Source
from dask_ballast.workloads.supersteps.compiled import Array, first_of_each

_NO_WEIGHTS = np.empty(0)


@dataclass(frozen=True)
class NeighbourLists:
    """The neighbour lists of some vertices, as CSR arrays."""

    vertices: Array
    indptr: Array
    neighbours: Array
    weights: Array  # empty where the algorithm reads none

    def __sizeof__(self) -> int:
        return self.vertices.nbytes + self.indptr.nbytes + self.neighbours.nbytes + self.weights.nbytes

    @staticmethod
    def joined(parts: list[NeighbourLists]) -> NeighbourLists:
        if len(parts) == 1:
            return parts[0]
        parts = [NO_ROWS, *parts]
        lengths = np.concatenate([[0], *(np.diff(part.indptr) for part in parts)])
        return NeighbourLists(
            np.concatenate([part.vertices for part in parts]),
            np.cumsum(lengths, dtype=np.int64),
            np.concatenate([part.neighbours for part in parts]),
            np.concatenate([part.weights for part in parts]),
        )


NO_ROWS = NeighbourLists(np.empty(0, np.int32), np.zeros(1, np.int64), np.empty(0, np.int32), _NO_WEIGHTS)
# A home's rows by direction: "out", "in" or "both".
Fragment = dict[str, NeighbourLists]


@dataclass(frozen=True)
class FragmentSpec:
    """All that a worker needs to build its fragment, at first or after a restart."""

    source: Source
    directions: tuple[str, ...]
    symmetric: bool
    weighted: bool
    layout: str
    home_weights: tuple[float, ...]
    loops: bool

    @staticmethod
    def of(
        source: Source, algorithm: Algorithm, symmetric: bool, layout: str, weights: tuple[float, ...]
    ) -> FragmentSpec:
        loops = not algorithm.ignores_loops
        return FragmentSpec(source, algorithm.directions, symmetric, algorithm.weighted, layout, weights, loops)


@dataclass(frozen=True)
class VertexInfo:
    """Each vertex's home, bucket and degrees. Every worker has a copy."""

    home: Array
    bucket: Array
    degrees: dict[str, Array]
    homes: int

    def __sizeof__(self) -> int:
        return self.home.nbytes + self.bucket.nbytes + sum(array.nbytes for array in self.degrees.values())


# The numbering of the vertices, and each vertex's home.
Survey = tuple[Numbering, Array]
# By direction, chunks of one home's edges: arrays of ``row << 32 | neighbour``, and arrays of their weights.
EdgeChunks = dict[str, tuple[list[Array], list[Array]]]


def survey(spec: FragmentSpec) -> Survey:
    numbering = Numbering(spec.source)
    edges = numbering.edges(spec.source, weighted=False, symmetric=True)
    return numbering, layouts.homes(spec.layout, len(numbering), spec.home_weights, edges)


def build_fragment(spec: FragmentSpec, surveyed: Survey, own: int) -> Fragment:
    batches = surveyed[0].edges(spec.source, spec.weighted, spec.symmetric)
    return assemble(spec, surveyed, own, [own_edges(spec, surveyed[1] == own, batches)], consumes=True)


def own_edges(spec: FragmentSpec, is_own: Array, batches: Iterable[EdgeBatch]) -> EdgeChunks:
    kept: EdgeChunks = {
        direction: ([], []) for direction in (("out", "in") if "both" in spec.directions else spec.directions)
    }
    for tails, heads, batch_weights in batches:
        for direction, (keys, weights) in kept.items():
            rows, neighbours = (tails, heads) if direction == "out" else (heads, tails)
            chosen = np.flatnonzero(is_own[rows] if spec.loops else is_own[rows] & (tails != heads))
            keys.append(rows[chosen].astype(np.int64) << 32 | neighbours[chosen])
            if batch_weights is not None:
                weights.append(batch_weights[chosen])
    return kept


def assemble(
    spec: FragmentSpec, surveyed: Survey, own: int, parts: list[EdgeChunks], consumes: bool = False
) -> Fragment:
    """Build the CSR arrays from chunks of edges. With ``consumes``, chunks are freed once they are concatenated."""
    vertices, built = np.flatnonzero(surveyed[1] == own).astype(np.int32), {}
    for direction in list(parts[0]):
        keys = np.concatenate([np.empty(0, np.int64), *(chunk for part in parts for chunk in part[direction][0])])
        weights = np.concatenate([_NO_WEIGHTS, *(chunk for part in parts for chunk in part[direction][1])])
        for part in parts if consumes else ():
            del part[direction]
        built[direction] = _rows(vertices, keys, weights)
    return {name: built.get(name) or _both(built["out"], built["in"]) for name in spec.directions}


def _both(out: NeighbourLists, into: NeighbourLists) -> NeighbourLists:
    """Each vertex's out-neighbours, followed by its in-neighbours."""
    places = np.repeat(out.indptr[1:], np.diff(into.indptr))
    weights = np.insert(out.weights, places, into.weights) if len(into.weights) else out.weights
    return NeighbourLists(
        out.vertices, out.indptr + into.indptr, np.insert(out.neighbours, places, into.neighbours), weights
    )


def _rows(vertices: Array, keys: Array, weights: Array) -> NeighbourLists:
    """A repeated edge counts once, with its least weight."""
    if len(weights):
        order = np.argsort(keys)
        keys = keys[order]
        first = first_of_each(keys)
        weights = np.minimum.reduceat(weights[order], np.flatnonzero(first))
    else:
        keys.sort()
        first = first_of_each(keys)
    keys = keys[first]
    indptr = np.append(np.searchsorted(keys, vertices.astype(np.int64) << 32), len(keys))
    return NeighbourLists(vertices, indptr, keys.astype(np.int32), weights)


def degrees_of(fragment: Fragment) -> dict[str, Array]:
    return {direction: np.diff(rows.indptr).astype(np.int32) for direction, rows in fragment.items()}


def build_vertex_info(surveyed: Survey, home_degrees: list[dict[str, Array]]) -> VertexInfo:
    home = surveyed[1]
    by_home = np.argsort(home, kind="stable")
    degrees = {direction: np.empty(len(home), np.int32) for direction in home_degrees[0]}
    for direction, array in degrees.items():
        array[by_home] = np.concatenate([part[direction] for part in home_degrees])
    return VertexInfo(home, layouts.buckets(len(home)), degrees, len(home_degrees))

"""What a worker keeps of the graph. Each reads the source for itself, and keeps only its own edges."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dask_ballast.workloads.graph import layouts
from dask_ballast.workloads.graph.algorithm import Algorithm
from dask_ballast.workloads.graph.numbering import Numbering
from dask_ballast.workloads.graph.source import Source
from dask_ballast.workloads.supersteps.compiled import Array, first_of_each

_NO_WEIGHTS = np.empty(0)


@dataclass(frozen=True)
class Rows:
    """The neighbour lists of some vertices, as CSR arrays."""

    vertices: Array
    indptr: Array
    neighbours: Array
    weights: Array  # empty where the algorithm reads none

    def __sizeof__(self) -> int:
        return self.vertices.nbytes + self.indptr.nbytes + self.neighbours.nbytes + self.weights.nbytes

    @staticmethod
    def joined(parts: list[Rows]) -> Rows:
        if len(parts) == 1:
            return parts[0]
        parts = [NO_ROWS, *parts]
        lengths = np.concatenate([[0], *(np.diff(part.indptr) for part in parts)])
        return Rows(
            np.concatenate([part.vertices for part in parts]),
            np.cumsum(lengths, dtype=np.int64),
            np.concatenate([part.neighbours for part in parts]),
            np.concatenate([part.weights for part in parts]),
        )


NO_ROWS = Rows(np.empty(0, np.int32), np.zeros(1, np.int64), np.empty(0, np.int32), _NO_WEIGHTS)
# A home's rows by direction: "out", "in" or "both".
Fragment = dict[str, Rows]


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
class Atlas:
    """What every worker knows of every vertex."""

    home: Array
    bucket: Array
    degrees: dict[str, Array]
    homes: int

    def __sizeof__(self) -> int:
        return self.home.nbytes + self.bucket.nbytes + sum(array.nbytes for array in self.degrees.values())


Survey = tuple[Numbering, Array]


def survey(spec: FragmentSpec) -> Survey:
    numbering = Numbering(spec.source)
    edges = numbering.edges(spec.source, weighted=False, symmetric=True)
    return numbering, layouts.homes(spec.layout, len(numbering), spec.home_weights, edges)


def build_fragment(spec: FragmentSpec, surveyed: Survey, own: int) -> Fragment:
    numbering, home = surveyed
    is_own = home == own
    read = {"out", "in"} if "both" in spec.directions else set(spec.directions)
    keys: dict[str, list[Array]] = {direction: [np.empty(0, np.int64)] for direction in read}
    weights: dict[str, list[Array]] = {direction: [_NO_WEIGHTS] for direction in read}
    for tails, heads, batch_weights in numbering.edges(spec.source, spec.weighted, spec.symmetric):
        for direction in read:
            rows, neighbours = (tails, heads) if direction == "out" else (heads, tails)
            kept = np.flatnonzero(is_own[rows] if spec.loops else is_own[rows] & (tails != heads))
            keys[direction].append(rows[kept].astype(np.int64) << 32 | neighbours[kept])
            if batch_weights is not None:
                weights[direction].append(batch_weights[kept])
    vertices = np.flatnonzero(is_own).astype(np.int32)
    built = {
        direction: _rows(vertices, np.concatenate(keys.pop(direction)), np.concatenate(weights.pop(direction)))
        for direction in read
    }
    return {name: built.get(name) or _both(built["out"], built["in"]) for name in spec.directions}


def _both(out: Rows, into: Rows) -> Rows:
    """Each vertex's row of the one, followed by that of the other."""
    places = np.repeat(out.indptr[1:], np.diff(into.indptr))
    weights = np.insert(out.weights, places, into.weights) if len(into.weights) else out.weights
    return Rows(out.vertices, out.indptr + into.indptr, np.insert(out.neighbours, places, into.neighbours), weights)


def _rows(vertices: Array, keys: Array, weights: Array) -> Rows:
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
    return Rows(vertices, indptr, keys.astype(np.int32), weights)


def degrees_of(fragment: Fragment) -> dict[str, Array]:
    return {direction: np.diff(rows.indptr).astype(np.int32) for direction, rows in fragment.items()}


def build_atlas(surveyed: Survey, home_degrees: list[dict[str, Array]]) -> Atlas:
    home = surveyed[1]
    by_home = np.argsort(home, kind="stable")
    degrees = {direction: np.empty(len(home), np.int32) for direction in home_degrees[0]}
    for direction, array in degrees.items():
        array[by_home] = np.concatenate([part[direction] for part in home_degrees])
    return Atlas(home, layouts.buckets(len(home)), degrees, len(home_degrees))

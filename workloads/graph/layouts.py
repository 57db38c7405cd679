"""Partitions the vertices: assigns each a home worker, and a bucket, the unit of work that a strategy can move."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from dask_ballast.mapping.strategies.strategy import BUCKETS
from dask_ballast.workloads.graph.source import EdgeBatch
from dask_ballast.workloads.supersteps.compiled import Array
from dask_ballast.workloads.supersteps.hashing import mixed

# Takes the number of vertices, each home's share, and the edges in both directions. Returns each vertex's home.
Layout = Callable[[int, Array, Iterator[EdgeBatch]], Array]


def buckets(count: int) -> Array:
    return (mixed(np.arange(count), salt=2) * BUCKETS).astype(np.uint8)


def _by_hash(count: int, shares: Array, edges: Iterator[EdgeBatch]) -> Array:
    return np.searchsorted(np.cumsum(shares)[:-1], mixed(np.arange(count), salt=1), side="right")


def _by_range(count: int, shares: Array, edges: Iterator[EdgeBatch]) -> Array:
    return np.searchsorted(np.cumsum(shares)[:-1], (np.arange(count) + 0.5) / count)


def _by_min_cut(count: int, shares: Array, edges: Iterator[EdgeBatch]) -> Array:
    import pymetis

    if len(shares) == 1 or count < 4 * len(shares):
        return _by_range(count, shares, edges)
    keys = [(tails.astype(np.int64) << 32 | heads)[tails != heads] for tails, heads, _ in edges]
    unique = np.unique(np.concatenate([np.empty(0, np.int64), *keys]))
    starts = np.searchsorted(unique, np.arange(count + 1) << 32)
    adjacency = pymetis.CSRAdjacency(starts, unique & 0xFFFFFFFF)
    targets = [*shares[:-1], 1 - sum(shares[:-1])]
    # Seeded, so that a fragment rebuilt after a death has the same vertices.
    return np.asarray(pymetis.part_graph(len(shares), adjacency, tpwgts=targets, options=pymetis.Options(seed=1))[1])


LAYOUTS: dict[str, Layout] = {"hash": _by_hash, "range": _by_range, "min-cut": _by_min_cut}


def homes(layout: str, count: int, weights: Sequence[float], edges: Iterator[EdgeBatch]) -> Array:
    return LAYOUTS[layout](count, np.asarray(weights) / sum(weights), edges).astype(np.uint16)

"""The whole graph for the verifier, as a plain list of edges on disk: it may be larger than memory."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from dask_ballast.workloads.graph.source import EdgeBatch
from dask_ballast.workloads.supersteps.compiled import Array

_PARTS = 64


class Edges:
    """Iterates over ``(tails, heads, weights)`` in parts. Each edge is in one part, once."""

    def __init__(self, vertex_count: int, batches: Iterable[EdgeBatch], parts: int = _PARTS) -> None:
        self.vertex_count = vertex_count
        self._folder = tempfile.TemporaryDirectory(prefix="ballast-edges-")
        paths = [Path(self._folder.name) / str(part) for part in range(parts)]
        for tails, heads, weights in batches:
            part_of = (tails % parts).astype(np.uint8)
            order = np.argsort(part_of, kind="stable")
            cuts = np.searchsorted(part_of[order], np.arange(1, parts))
            for path, chosen in zip(paths, np.split(order, cuts), strict=True):
                _append(path, tails[chosen].astype(np.int64) * vertex_count + heads[chosen])
                if weights is not None:
                    _append(path.with_suffix(".weights"), weights[chosen])
        self._paths = [path for path in paths if path.exists()]
        for path in self._paths:
            self._drop_repeats(path)

    def _drop_repeats(self, path: Path) -> None:
        pairs, weights_path = np.fromfile(path, np.int64), path.with_suffix(".weights")
        if weights_path.exists():
            weights = np.fromfile(weights_path)
            lightest_first = np.argsort(weights)
            pairs, first = np.unique(pairs[lightest_first], return_index=True)
            weights[lightest_first][first].tofile(weights_path)
        else:
            pairs.sort()
            pairs = pairs[np.diff(pairs, prepend=-1) != 0]
        np.stack(np.divmod(pairs, self.vertex_count)).astype(np.int32).tofile(path)

    def __iter__(self) -> Iterator[tuple[Array, Array, Array | None]]:
        for path in self._paths:
            tails, heads = np.fromfile(path, np.int32).reshape(2, -1)
            weights = path.with_suffix(".weights")
            yield tails, heads, np.fromfile(weights) if weights.exists() else None

    def whole(self) -> tuple[Array, Array]:
        """All tails and heads, in memory."""
        tails, heads = np.hstack([np.empty((2, 0), np.int32), *(np.stack(part[:2]) for part in self)])
        return tails, heads

    def push(self, values: Array, backwards: bool = False) -> Array:
        """For each vertex, the sum of the values at the other end of the edges that reach it."""
        sums = np.zeros_like(values)
        for tails, heads, _ in self:
            senders, receivers = (heads, tails) if backwards else (tails, heads)
            np.add.at(sums, receivers, values[senders])
        return sums

    def out_degrees(self) -> Array:
        return self.push(np.ones(self.vertex_count, np.int64), backwards=True)

    def unit(self, vertex: int | None, dtype: type = np.float64) -> Array:
        """A vector that is 1 at ``vertex`` and 0 elsewhere."""
        values: Array = np.zeros(self.vertex_count, dtype)
        values[vertex] = 1
        return values

    def relaxed(self, values: Array, step: float | None) -> Array:
        """Lower each value to a neighbour's plus ``step``, or plus the edge's weight, until none changes."""
        while True:
            before = values.copy()
            for tails, heads, weights in self:
                np.minimum.at(values, heads, values[tails] + (weights if step is None else step))
            if np.array_equal(before, values):
                return values


def _append(path: Path, array: Array) -> None:
    if len(array):
        with path.open("ab") as file:
            array.tofile(file)

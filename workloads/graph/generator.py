"""A seeded power-law graph, like a network of followers."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from dask_ballast.workloads.graph.source import EdgeBatch, Source

_BATCH_EDGES = 500_000
# Vertices are drawn as uniform ** skew, so in-degrees are more skewed than out-degrees.
_OUT_SKEW, _IN_SKEW = 1.6, 2.4


class PowerLaw(Source):
    def __init__(self, vertices: int, edges: int, seed: int) -> None:
        self.id_range = range(vertices)
        self._vertices, self._edges, self._seed = vertices, edges, seed

    def __str__(self) -> str:
        return "the generated graph"

    def batches(self, weighted: bool) -> Iterator[EdgeBatch]:
        shuffled = np.random.default_rng(self._seed).permutation(self._vertices)
        for start in range(0, self._edges, _BATCH_EDGES):
            random = np.random.default_rng([self._seed, 1, start])
            count = min(_BATCH_EDGES, self._edges - start)
            sources, targets = (
                shuffled[(random.random(count) ** skew * self._vertices).astype(np.int64)]
                for skew in (_OUT_SKEW, _IN_SKEW)
            )
            yield EdgeBatch(sources, targets, 1.0 - random.random(count) if weighted else None)

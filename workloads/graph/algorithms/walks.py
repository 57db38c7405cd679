"""Recommenders that weigh the walks from the source by their length: Katz and LocalPath."""

from __future__ import annotations

import numpy as np

from dask_ballast.workloads.graph.algorithm import Algorithm, Hop, Scope, State
from dask_ballast.workloads.graph.block import Block
from dask_ballast.workloads.graph.spool import Edges
from dask_ballast.workloads.supersteps.compiled import Array


class _Walks(Algorithm):
    # The weight of the walks of length 1, 2, ...
    weights: tuple[float, ...]

    def hop(self, step: int) -> Hop | None:
        return Hop() if step < len(self.weights) else None

    def start(self, scope: Scope) -> State:
        return {"frontier": scope.seeds, "known": scope.seeds, "score": scope.seeds.with_values(0.0)}

    def update(self, step: int, scope: Scope, state: State, inbox: Block, stranded: Array) -> State:
        known = state["known"].combined(inbox) if step == 0 else state["known"]
        score = state["score"].combined(inbox.with_values(inbox.values * self.weights[step]))
        return {"frontier": inbox, "known": known, "score": score}

    def answer(self, state: State) -> Block:
        return state["score"]

    def reference(self, edges: Edges, source: int | None) -> Array:
        walks = edges.unit(source)
        score, outside = np.zeros_like(walks), walks + edges.push(walks) == 0
        for weight in self.weights:
            walks = edges.push(walks)
            score += weight * walks
        return np.asarray(score * outside)


class Katz(_Walks):
    weights = tuple(0.0001**length for length in range(1, 5))


class LocalPath(_Walks):
    weights = (0.0, 1.0, 0.1)

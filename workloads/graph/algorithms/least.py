"""Algorithms in which each vertex keeps the least value that reaches it: BFS, SSSP and WCC."""

from __future__ import annotations

import numpy as np

from dask_ballast.workloads.graph.algorithm import Algorithm, Scope, State
from dask_ballast.workloads.graph.block import Block
from dask_ballast.workloads.graph.spool import Edges
from dask_ballast.workloads.supersteps.compiled import Array

_UNREACHED = np.iinfo(np.int64).max


class _Least(Algorithm):
    combine = "min"
    # Added to every value that crosses an edge.
    per_hop = 0

    def start(self, scope: Scope) -> State:
        at_source = scope.seeds.with_values(self.dtype(0))
        return {"frontier": at_source, "least": at_source}

    def update(self, step: int, scope: Scope, state: State, inbox: Block, stranded: Array) -> State:
        offered = inbox.with_values(inbox.values + self.per_hop)
        better = offered.where(offered.values < offered.lookup(state["least"], self.unreached))
        return {"frontier": better, "least": state["least"].combined(better, "min")}

    def answer(self, state: State) -> Block:
        return state["least"]


class Bfs(_Least):
    sources = "one"
    dtype = np.int64
    unreached = _UNREACHED
    per_hop = 1

    def reference(self, edges: Edges, source: int | None) -> Array:
        depths = edges.relaxed(np.where(edges.unit(source), 0.0, np.inf), step=1)
        return np.where(np.isinf(depths), _UNREACHED, np.nan_to_num(depths, posinf=0).astype(np.int64))


class Sssp(_Least):
    sources = "one"
    weighted = True
    unreached = np.inf

    def reference(self, edges: Edges, source: int | None) -> Array:
        return edges.relaxed(np.where(edges.unit(source), 0.0, np.inf), step=None)


class Wcc(_Least):
    """Each vertex gets the smallest id of its weakly connected component."""

    sources = "none"
    dtype = np.int64
    ignores_direction = True
    values_are_vertices = True
    unreached = _UNREACHED

    def start(self, scope: Scope) -> State:
        labels = Block.of(scope.vertices, scope.vertices.astype(np.int64))
        return {"frontier": labels, "least": labels}

    def reference(self, edges: Edges, source: int | None) -> Array:
        return edges.relaxed(np.arange(edges.vertex_count), step=0)

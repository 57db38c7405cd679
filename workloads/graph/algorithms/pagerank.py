"""PageRank over a fixed number of iterations, for the whole graph or from each source."""

from __future__ import annotations

import numpy as np

from dask_ballast.workloads.graph.algorithm import Algorithm, Hop, Scope, State
from dask_ballast.workloads.graph.block import Block
from dask_ballast.workloads.graph.spool import Edges
from dask_ballast.workloads.supersteps.compiled import Array


class PageRank(Algorithm):
    """As LDBC Graphalytics defines it: from 1/n, with the rank of dead ends spread evenly."""

    sources = "none"

    def hop(self, step: int) -> Hop | None:
        return Hop(divided=True) if step < self.iterations else None

    def start(self, scope: Scope) -> State:
        return {"frontier": Block.of(scope.vertices, 1 / scope.vertex_count)}

    def update(self, step: int, scope: Scope, state: State, inbox: Block, stranded: Array) -> State:
        ranks = state["frontier"]
        base = (1 - self.damping + self.damping * stranded[0]) / scope.vertex_count
        return {"frontier": ranks.with_values(base + self.damping * ranks.lookup(inbox, 0.0))}

    def reference(self, edges: Edges, source: int | None) -> Array:
        return power_iteration(self, edges, np.full(edges.vertex_count, 1 / edges.vertex_count))


class PersonalizedPageRank(PageRank):
    """The walk starts at the source, and returns there from dead ends and on each restart."""

    sources = "many"  # type: ignore[assignment]

    def start(self, scope: Scope) -> State:
        return {"frontier": scope.seeds, "known": scope.seeds}

    def update(self, step: int, scope: Scope, state: State, inbox: Block, stranded: Array) -> State:
        restart = scope.seeds.with_values(scope.seeds.per_entry(1 - self.damping + self.damping * stranded))
        return {
            "frontier": inbox.with_values(self.damping * inbox.values).combined(restart),
            "known": state["known"].combined(inbox) if step == 0 else state["known"],
        }

    def reference(self, edges: Edges, source: int | None) -> Array:
        start = edges.unit(source)
        return np.asarray(power_iteration(self, edges, start) * (start + edges.push(start) == 0))


def power_iteration(algorithm: Algorithm, edges: Edges, restart: Array) -> Array:
    degrees, ranks = edges.out_degrees(), restart
    for _ in range(algorithm.iterations):
        followed = edges.push(ranks / np.maximum(degrees, 1)) + ranks[degrees == 0].sum() * restart
        ranks = (1 - algorithm.damping) * restart + algorithm.damping * followed
    return ranks

"""HITS and SALSA: scores pass from hubs to the authorities that they follow, and back."""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from dask_ballast.workloads.graph.algorithm import Algorithm, Hop, Scope, State
from dask_ballast.workloads.graph.block import Block
from dask_ballast.workloads.graph.spool import Edges
from dask_ballast.workloads.supersteps.compiled import Array


class Hits(Algorithm):
    """The source is the first hub. An iteration ends at the authorities, whose scores are scaled to a sum of 1."""

    directions = ("out", "in")
    divided: ClassVar[bool] = False

    def hop(self, step: int) -> Hop | None:
        return Hop("in" if step % 2 else "out", self.divided) if step < 2 * self.iterations - 1 else None

    def start(self, scope: Scope) -> State:
        if self.sources == "none":
            return {"frontier": Block.of(scope.vertices, 1 / scope.vertex_count)}
        return {"frontier": scope.seeds, "known": scope.seeds}

    def update(self, step: int, scope: Scope, state: State, inbox: Block, stranded: Array) -> State:
        if step == 0 and "known" in state:
            state = state | {"known": state["known"].combined(inbox)}
        if step % 2 == 0:
            inbox = inbox.with_values(inbox.values / inbox.per_entry(scope.totals(inbox)))
        return state | {"frontier": inbox}

    def reference(self, edges: Edges, source: int | None) -> Array:
        ones = np.ones(edges.vertex_count)
        scores = hubs = first = ones / len(ones) if source is None else edges.unit(source)
        following, followers = (np.maximum(edges.push(ones, back) * self.divided, 1) for back in (True, False))
        for _ in range(self.iterations):
            scores = edges.push(hubs / following)
            scores /= scores.sum() or 1
            hubs = edges.push(scores / followers, backwards=True)
        return scores if source is None else np.asarray(scores * (first + edges.push(first) == 0))


class Salsa(Hits):
    """Each vertex's score is split evenly over its edges."""

    divided = True


class WholeHits(Hits):
    """Every vertex starts as a hub."""

    sources = "none"


class WholeSalsa(Salsa):
    sources = "none"

"""Who-To-Follow: SALSA between the source's circle of trust and those whom the circle follows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dask_ballast.workloads.graph.algorithm import Hop, Scope, State
from dask_ballast.workloads.graph.algorithms.pagerank import PersonalizedPageRank, power_iteration
from dask_ballast.workloads.graph.block import Block
from dask_ballast.workloads.graph.spool import Edges
from dask_ballast.workloads.supersteps.compiled import Array


@dataclass(frozen=True)
class WhoToFollow(PersonalizedPageRank):
    """``iterations`` of personalised PageRank choose the hubs, one hop counts each authority's hubs, and
    ``iterations`` of SALSA follow.
    """

    circle: int = 100

    directions = ("out", "in")

    def hop(self, step: int) -> Hop | None:
        salsa_step = step - self.iterations
        if salsa_step < 0:
            return super().hop(step)
        if salsa_step >= 2 * self.iterations:
            return None
        return Hop("out", divided=salsa_step > 0) if salsa_step % 2 or not salsa_step else Hop("in")

    def update(self, step: int, scope: Scope, state: State, inbox: Block, stranded: Array) -> State:
        salsa_step = step - self.iterations
        if salsa_step < 0:
            state = super().update(step, scope, state, inbox, stranded)
            if salsa_step < -1:
                return state
            ranks = state["frontier"].with_values(_rounded(state["frontier"].values))
            hubs = scope.best(ranks, self.circle).with_values(1.0)
            return state | {"frontier": hubs, "hubs": hubs}
        if salsa_step == 0:
            return state | {"followers": inbox}
        if salsa_step % 2 == 0:
            return state | {"frontier": inbox.where(inbox.lookup(state["hubs"], 0.0) > 0)}
        # A backward hop splits a score over the edges from hubs only. The engine knows only whole degrees, so divide
        # here.
        last = salsa_step == 2 * self.iterations - 1
        divisor = inbox.per_entry(scope.totals(inbox)) if last else inbox.lookup(state["followers"], 1.0)
        return state | {"frontier": inbox.with_values(inbox.values / divisor)}

    def reference(self, edges: Edges, source: int | None) -> Array:
        start = edges.unit(source)
        ranks, hubs = _rounded(power_iteration(self, edges, start)), np.zeros_like(start)
        hubs[np.argsort(-ranks, kind="stable")[: min(self.circle, np.count_nonzero(ranks))]] = 1
        following, followers = np.maximum(edges.out_degrees(), 1), np.maximum(edges.push(hubs), 1)
        trust, scores = hubs, np.zeros_like(start)
        for _ in range(self.iterations):
            scores = edges.push(trust / following)
            trust = edges.push(scores / followers, backwards=True) * hubs
        return np.asarray(scores / (scores.sum() or 1) * (start + edges.push(start) == 0))


def _rounded(ranks: Array) -> Array:
    """Round to 24 bits, so that the order of summation cannot decide a tie for the last place in the circle."""
    return ranks.astype(np.float32).astype(np.float64)

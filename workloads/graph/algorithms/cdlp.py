"""Community detection by label propagation, as LDBC Graphalytics defines it."""

from __future__ import annotations

import numpy as np

from dask_ballast.workloads.graph.algorithm import Algorithm, Hop, Scope, State
from dask_ballast.workloads.graph.block import Block
from dask_ballast.workloads.graph.spool import Edges
from dask_ballast.workloads.supersteps.compiled import Array, first_of_each

_LABEL_BITS = 31
_LABELS = 2**_LABEL_BITS - 1


class Cdlp(Algorithm):
    """Each vertex takes the commonest label of its neighbours, and the smallest of those that tie.

    A lane is a label and holds the vertices that bear it, so a hop that sums counts the votes.
    """

    sources = "each"
    dtype = np.int64
    directions = ("both",)
    values_are_vertices = True

    def hop(self, step: int) -> Hop | None:
        return Hop("both") if step < self.iterations else None

    def start(self, scope: Scope) -> State:
        return {"frontier": scope.seeds}

    def update(self, step: int, scope: Scope, state: State, inbox: Block, stranded: Array) -> State:
        # Its own label has less than a vote, for a vertex without neighbours.
        own = state["frontier"].without(inbox)
        return {"frontier": _winners(inbox.with_values(inbox.values + 1).combined(own))}

    def settle(self, state: State) -> State:
        return {"frontier": _winners(state["frontier"]).with_values(1)}

    def answer(self, state: State) -> Block:
        bearers = state["frontier"]
        order = np.argsort(bearers.vertices)
        return Block.of(bearers.vertices[order], bearers.per_entry(np.arange(bearers.lanes))[order])

    def reference(self, edges: Edges, source: int | None) -> Array:
        tails, heads = edges.whole()
        hearers, speakers = np.append(tails, heads).astype(np.int64), np.append(heads, tails)
        labels = np.arange(count := edges.vertex_count)
        for _ in range(self.iterations):
            pairs, votes = np.unique(hearers * count + labels[speakers], return_counts=True)
            pairs = pairs[np.lexsort((-votes, pairs // count))]
            pairs = pairs[first_of_each(pairs // count)]
            labels[pairs // count] = pairs % count
        return labels


def _winners(votes: Block) -> Block:
    """Of each vertex, the entry with most votes, in the first lane among equals."""
    keys = votes.values << _LABEL_BITS | votes.per_entry(_LABELS - np.arange(votes.lanes))
    best = np.zeros(int(votes.vertices.max(initial=0)) + 1, np.int64)
    np.maximum.at(best, votes.vertices, keys)
    return votes.where(keys == best[votes.vertices])

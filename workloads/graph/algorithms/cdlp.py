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

    There is a lane for each label, holding the vertices with that label, so summing along the edges counts votes.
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
        # Every vote gets 1 added, so a vertex's own label (value 1) wins only if it has no neighbours.
        own = state["frontier"].without(inbox)
        return {"frontier": _winners(inbox.with_values(inbox.values + 1).combined(own))}

    def settle(self, state: State) -> State:
        return {"frontier": _winners(state["frontier"]).with_values(1)}

    def answer(self, state: State) -> Block:
        labelled = state["frontier"]
        order = np.argsort(labelled.vertices)
        return Block.of(labelled.vertices[order], labelled.per_entry(np.arange(labelled.lanes))[order])

    def reference(self, edges: Edges, source: int | None) -> Array:
        tails, heads = edges.whole()
        receivers, senders = np.append(tails, heads).astype(np.int64), np.append(heads, tails)
        labels = np.arange(count := edges.vertex_count)
        for _ in range(self.iterations):
            pairs, votes = np.unique(receivers * count + labels[senders], return_counts=True)
            pairs = pairs[np.lexsort((-votes, pairs // count))]
            pairs = pairs[first_of_each(pairs // count)]
            labels[pairs // count] = pairs % count
        return labels


def _winners(votes: Block) -> Block:
    """Keep each vertex's entry with the most votes. Ties go to the lowest lane."""
    keys = votes.values << _LABEL_BITS | votes.per_entry(_LABELS - np.arange(votes.lanes))
    best = np.zeros(int(votes.vertices.max(initial=0)) + 1, np.int64)
    np.maximum.at(best, votes.vertices, keys)
    return votes.where(keys == best[votes.vertices])

"""The local clustering coefficient, as LDBC Graphalytics defines it."""

from __future__ import annotations

import numpy as np

from dask_ballast.workloads.graph.algorithm import Algorithm, Hop, Scope, State
from dask_ballast.workloads.graph.block import Block
from dask_ballast.workloads.graph.spool import Edges
from dask_ballast.workloads.supersteps.compiled import Array

# The reference multiplies the matrix in blocks of rows, each with about this many entries in its product.
_PRODUCT_ENTRIES = 10_000_000


class Lcc(Algorithm):
    """The edges among a vertex's d neighbours, over d (d - 1).

    Each vertex has a lane. The first hop finds its neighbours, and the second counts the edges between them.
    """

    sources = "each"
    directions = ("both", "out")
    ignores_loops = True

    def hop(self, step: int) -> Hop | None:
        return (Hop("both"), Hop("out"), None)[step]

    def start(self, scope: Scope) -> State:
        return {"frontier": scope.seeds, "coefficient": scope.seeds.with_values(0.0)}

    def update(self, step: int, scope: Scope, state: State, inbox: Block, stranded: Array) -> State:
        if step == 0:
            return state | {"frontier": inbox.with_values(1.0)}
        neighbours = state["frontier"]
        count, links = scope.totals(neighbours), scope.totals(neighbours.with_values(neighbours.lookup(inbox, 0.0)))
        own = scope.seeds.with_values(scope.seeds.per_entry(links / np.maximum(count * (count - 1), 1)))
        return {"frontier": own, "coefficient": own}

    def answer(self, state: State) -> Block:
        return Block.of(state["coefficient"].vertices, state["coefficient"].values)

    def reference(self, edges: Edges, source: int | None) -> Array:
        from scipy.sparse import csr_array

        tails, heads = edges.whole()
        tails, heads, count = tails[tails != heads], heads[tails != heads], edges.vertex_count
        follows = csr_array((np.ones(len(tails)), (tails, heads)), shape=(count, count))
        near = csr_array((follows + follows.T > 0).astype(float))
        cuts = np.flatnonzero(np.diff(np.cumsum(near @ np.diff(follows.indptr)) // _PRODUCT_ENTRIES)) + 1
        blocks = (near[rows] for rows in np.split(np.arange(count), cuts))
        links = np.concatenate([(block @ follows).multiply(block).sum(axis=1) for block in blocks])
        degrees = np.diff(near.indptr).astype(float)
        return np.asarray(links / np.maximum(degrees * (degrees - 1), 1))

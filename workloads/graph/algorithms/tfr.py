"""Followee recommendation in three hops.

The hops reach the accounts that the source follows, then their other followers, then the accounts that those follow. An
account's score is the number of such paths to it.
"""

from __future__ import annotations

import numpy as np

from dask_ballast.workloads.graph.algorithm import Algorithm, Hop, Scope, State
from dask_ballast.workloads.graph.block import Block
from dask_ballast.workloads.graph.spool import Edges
from dask_ballast.workloads.supersteps.compiled import Array


class Tfr(Algorithm):
    dtype = np.int64
    directions = ("out", "in")

    def hop(self, step: int) -> Hop | None:
        return (Hop("out"), Hop("in"), Hop("out"), None)[step]

    def start(self, scope: Scope) -> State:
        return {"frontier": scope.seeds, "known": scope.seeds}

    def update(self, step: int, scope: Scope, state: State, inbox: Block, stranded: Array) -> State:
        if step == 0:
            return {"frontier": inbox, "known": state["known"].combined(inbox)}
        return state | {"frontier": inbox.without(state["known"]) if step == 1 else inbox}

    def reference(self, edges: Edges, source: int | None) -> Array:
        followed = edges.push(edges.unit(source, np.int64))
        outside = followed + edges.unit(source, np.int64) == 0
        in_common = edges.push(followed, backwards=True) * outside
        return np.asarray(edges.push(in_common) * outside)

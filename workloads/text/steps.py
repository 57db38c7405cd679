"""The supersteps of a query run: when a batch enters, and who sends what to whom."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from dask_ballast.mapping.strategies.strategy import Demand
from dask_ballast.workloads.supersteps.parts import AddPart, Held, Part

# A hit in a heap, and again in a message.
_BYTES_PER_HIT = 40
# Each worker's inbox. Empty where nothing was sent.
Mail = list[list[Held]]


class QueryOutline(TypedDict):
    top: int
    batch: int
    planning_seconds: float


def step_demand(names: Sequence[str], queries: int, top: int) -> Demand:
    size = queries * top * _BYTES_PER_HIT
    return Demand(dict.fromkeys(names, size), size * len(names))


def batch_end(arrivals: NDArray[Any], taken: int, batch_size: int, now: float) -> int:
    """Of the batch that could enter now."""
    return min(taken + batch_size, int(np.searchsorted(arrivals, now, side="right")))


def add_superstep(
    add: AddPart, shards: list[Held], mail: Mail, homes: Mapping[int, list[int]], pinned: bool, going_on: bool
) -> tuple[list[Held], Mail]:
    """``homes`` has those whose lists each worker searches. Returns each worker's report, and the next mail."""
    inboxes = mail or [[] for _ in shards]
    outgoing: Mail = [[] for _ in shards if going_on]
    reports = []
    for worker, shard in enumerate(shards):
        its = homes.get(worker, [])
        fetched = [add(Part("query-lists", h, (shards[h], inboxes[h]), worker)) for h in its if h != worker]
        inputs = (inboxes[worker], shard if worker in its else None, fetched)
        served = add(Part("query-serve", worker, inputs, pinned=pinned))
        for to, inbox in enumerate(outgoing):
            inbox.append(add(Part("query-pick", worker, (served,), to, pinned)))
        reports.append(add(Part("query-report", worker, (served,), pinned=pinned)))
    return reports, outgoing

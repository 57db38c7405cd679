"""Estimates a traversal's memory, to size its batches and slices. Both the engine and the simulator use it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dask_ballast.mapping.strategies.strategy import Demand
from dask_ballast.workloads.graph.models import Flows, Model

# An entry of a partial sum, with the copy that splitting or merging it makes.
_BYTES_PER_ENTRY = 24
# Beyond this, a larger batch saves no time.
_MOST_BATCH_ENTRIES = 48_000_000
# A slice of partial sums may take this share of the smallest limit. Beyond this many entries, it saves no time.
_SLICE_SHARE, _MOST_SLICE_ENTRIES = 1 / 8, 4_000_000


def default_batch(limits: Sequence[int], parent: int, vertex_count: int, model: str) -> int:
    """As many sources as fit in a third of each worker's memory, if every source reaches every vertex."""
    entries = min(limits) / 3 / _BYTES_PER_ENTRY
    if model == "fork-join":
        entries = min(entries, limits[parent] / 3 / (_BYTES_PER_ENTRY + 12 * len(limits)))
    return max(1, int(min(entries, _MOST_BATCH_ENTRIES)) // vertex_count)


def demand(
    names: Sequence[str], limits: Sequence[int], model: Model, cells: int, entries: float, visits: NDArray[Any]
) -> Demand:
    """The memory demand of a frontier of ``entries`` with ``visits`` at each home. ``cells`` is lanes x vertices."""
    if model.maps_ahead and entries:
        # The table is for the next frontier, which does not exist yet. Assume that it grows at this hop's rate.
        visits = np.full(len(names), min(visits.sum(), cells) / len(names) * visits.sum() / entries)
    if model.streams:
        cells = min(cells, slice_entries(limits))
        visits = np.minimum(visits, cells)
    return Demand(dict(zip(names, map(int, visits * _BYTES_PER_ENTRY), strict=True)), cells * _BYTES_PER_ENTRY)


def slice_entries(limits: Sequence[int]) -> int:
    """The number of partial sums that a worker computes, or merges, at a time."""
    return min(int(min(limits) * _SLICE_SHARE) // _BYTES_PER_ENTRY, _MOST_SLICE_ENTRIES)


def lane_cuts(visits: NDArray[Any], vertex_count: int, flows: Flows, limits: Sequence[int]) -> list[int]:
    """The bounds of slices of the lanes, from each lane's edge visits. A lane is never divided."""
    # A worker's sums have a vertex at most once, and a keeper gets its share of them from every worker.
    copies = max(1.0, np.count_nonzero(flows.working) * flows.keeping.max() / flows.keeping.sum())
    slices = np.cumsum(np.minimum(visits, vertex_count * copies) + 1) // slice_entries(limits)
    return [0, *(np.flatnonzero(np.diff(slices)) + 1).tolist(), len(visits)]

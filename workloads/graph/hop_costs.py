"""The CPU time of a recorded hop on any number of workers, from what each of its kernels would handle."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq

Vector = NDArray[Any]
# Nominal seconds. Only their proportions matter, since each hop is scaled to the recorded run.
# Expanding: a call, an entry of the frontier, an edge visit, and a partial sum written out.
_CALL, _ENTRY, _VISIT, _SUM = 5e-4, 9e-9, 5e-10, 9e-9
# Routing an entry: splitting by receiver, packing or unpacking, and merging.
_SPLIT, _PACK, _MERGE = 3e-9, 1.8e-9, 2e-9
# Scanning a vertex of a lane's dense row, which a kernel does once it has handled an entry for every few vertices.
_CELL, _CELLS_PER_ENTRY = 7e-10, 8
# Cutting out neighbour lists for another worker: a list, and an edge.
_ROW, _ROW_EDGE = 5e-8, 6e-9
# A byte of memory that is written for the first time.
_FRESH_BYTE = 2.5e-10
# The exponent of the saturation curve in ``RecordedHop.sums``. Power-law graphs are near this value.
_SATURATION_EXPONENT = 0.6


@dataclass(frozen=True)
class RecordedHop:
    step: int
    vertices: int
    lanes: int
    entries: float
    visits: float
    edges: float
    state_bytes: float
    update_seconds: float
    pools: int
    # The number of partial sums at saturation, when further edge visits reach no new vertex.
    reach: float = 1.0
    # Measured over nominal time.
    time_scale: float = 1.0

    def fitted(self, working: Vector, keeping: Vector, sums: float, seconds: float) -> RecordedHop:
        """The hop that makes this many partial sums, and takes this CPU time to expand and route them."""

        def excess(power: float) -> float:
            return float(replace(self, reach=10**power).sums(working).sum() - sums)

        hop = replace(self, reach=10 ** (15 if excess(15) <= 0 else 0 if excess(0) >= 0 else brentq(excess, 0, 15)))
        nominal = hop.expanding_seconds(working) + sum(hop.routing_seconds(np.outer(hop.sums(working), keeping)))
        return replace(hop, time_scale=seconds / nominal.sum())

    def for_lanes(self, lanes: int) -> RecordedHop:
        names = ("entries", "visits", "reach", "state_bytes", "update_seconds")
        scaled = {name: getattr(self, name) * lanes / self.lanes for name in names}
        return replace(self, lanes=lanes, edges=min(self.edges, scaled["visits"]), **scaled)

    def sums(self, shares: Vector) -> Vector:
        """The number of partial sums that each share of the edge visits produces, after combining."""
        visits = shares * self.visits
        return np.asarray(visits / (1 + (visits / self.reach) ** _SATURATION_EXPONENT) ** (1 / _SATURATION_EXPONENT))

    def expanding_seconds(self, shares: Vector) -> Vector:
        seconds = _CALL + shares * (self.entries * _ENTRY + self.visits * _VISIT) + self.sums(shares) * _SUM
        return np.asarray(self.time_scale * (seconds + self._scanning(shares * self.visits)))

    def routing_seconds(self, entries: Vector) -> tuple[Vector, Vector]:
        """Each worker's time to send, and to receive and merge, a matrix of entries by sender and receiver."""
        sent, received, own = entries.sum(axis=1), entries.sum(axis=0), entries.diagonal()
        splits, merges = (np.count_nonzero(entries, axis=axis) > 1 for axis in (1, 0))
        sending = splits * sent * _SPLIT + (sent - own) * _PACK
        receiving = merges * (received * _MERGE + self._scanning(received)) + (received - own) * _PACK
        return self.time_scale * sending, self.time_scale * receiving

    def cutting_seconds(self, shares: Vector) -> Vector:
        """Each home's time to cut out that share of the frontier's neighbour lists."""
        return self.time_scale * shares * (min(self.entries, self.vertices) * _ROW + self.edges * _ROW_EDGE)

    def paging_seconds(self, fresh_bytes: Vector) -> Vector:
        return self.time_scale * fresh_bytes * _FRESH_BYTE

    def _scanning(self, entries: Vector) -> Vector:
        return np.asarray(np.minimum(_CELLS_PER_ENTRY * entries, self.lanes * self.vertices) * _CELL)

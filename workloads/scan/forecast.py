"""Forecasts a recorded scan under any architecture, groups and copies, balanced by the real Omega policy."""

from __future__ import annotations

import math
from typing import Any, ClassVar, get_args

import numpy as np
from numpy.typing import NDArray

from dask_ballast.mapping.strategies.strategy import Demand
from dask_ballast.store.schema import Shape
from dask_ballast.workloads.forecast import (
    Cost,
    Forecast,
    Keys,
    Movable,
    Recorded,
    Script,
    Settable,
    SimulatedCluster,
    positive,
)
from dask_ballast.workloads.scan import architectures
from dask_ballast.workloads.scan.architectures import Architecture
from dask_ballast.workloads.scan.steps import ScanOutline, pieces_of, rows_per_piece
from dask_ballast.workloads.supersteps.parts import Part

# The fixed cost of scanning a piece, whatever its size.
_PIECE_SECONDS = 1.5e-3


class ScanForecast(Forecast):
    settable: ClassVar[Settable] = {
        "architecture": get_args(Architecture),
        "copies": positive(int),
        "balance": ("true", "false"),
    }
    nominal = False

    def __init__(self, run: Recorded) -> None:
        self._outline: ScanOutline = run.outline
        pieces = run.tasks[run.tasks["prefix"] == "scan"]
        self._rows = rows = max(1, sum(self._outline["slices"]))
        cpu = pieces["cpu_seconds"].sum()
        self._row_seconds = max(cpu / 2, cpu - len(pieces) * _PIECE_SECONDS) / rows
        self._row_need = pieces["need_bytes"].sum() / rows
        self._gil_share = min(1.0, self._outline.get("gil_seconds", 0.0) / (cpu or 1))
        # For each row of the pieces' results: its bytes, and the client's time to gather and merge it.
        partial_rows = len(pieces) * self._partial_rows(rows / len(pieces))
        self._partial_bytes = pieces["output_bytes"].sum() / partial_rows
        self._partial_seconds = max(0.0, run.seconds - pieces["stop"].max()) / partial_rows

    def reshape(self, shape: Shape, keys: Keys) -> Shape:
        return architectures.reshaped(keys["architecture"], shape)

    def script(self, cluster: SimulatedCluster, keys: Keys) -> Script:
        groups = architectures.groups_of([worker.group for worker in cluster.shape])
        holders = architectures.holders_of(keys["architecture"], groups, keys["copies"])
        rows, row_bytes = self._fragment_rows(groups).tolist(), self._outline["row_bytes"]
        shared, homes = keys["architecture"] == "shared-disk", [cluster.names[workers[0]] for workers in holders]
        for count, workers in zip(rows, holders, strict=True):
            for worker in () if shared else workers:
                cluster.hold("scan-load", worker, count * row_bytes)
        piece_rows = rows_per_piece(self._rows, sum(worker.threads for worker in cluster.shape))
        piece_bytes = int(piece_rows * row_bytes)
        mapping = cluster.map_buckets(homes, Demand(dict.fromkeys(homes, piece_bytes), piece_bytes))
        ranges = list(pieces_of(rows, piece_rows, mapping))
        pieces = [
            Movable(Part("scan", holders[owner][0]), self._cost(count), fragment, piece_bytes, self._gil_share)
            for fragment, owner, _, count in ranges
        ]
        readers = [list(range(len(homes))) if shared else workers for workers in holders]
        yield from cluster.balance(pieces, readers, str(keys["balance"]).lower() == "true")
        yield from cluster.compute(self._partial_seconds * sum(self._partial_rows(each.rows) for each in ranges))

    def _partial_rows(self, rows: float) -> float:
        """In proportion to a piece's result: the groups that so many random rows meet, or a selection's rows."""
        groups = self._outline.get("groups")
        return -groups * math.expm1(-rows / groups) if groups else rows

    def _cost(self, rows: int) -> Cost:
        output = self._partial_rows(rows) * self._partial_bytes
        return Cost(output, _PIECE_SECONDS + rows * self._row_seconds, rows * self._row_need)

    def _fragment_rows(self, groups: list[list[int]]) -> NDArray[Any]:
        """Each fragment's rows, from the recorded histogram of the key.

        A different method within groups is assumed to divide each group evenly.
        """
        slices, count = self._outline["slices"], sum(map(len, groups))
        ends = np.interp(np.linspace(0, 1, count + 1), np.linspace(0, 1, len(slices) + 1), np.cumsum([0, *slices]))
        between, within = self._outline["methods"]
        rows = np.full(count, self._rows / count) if between == "round-robin" else np.diff(ends)
        if within == between:
            return rows
        sizes = np.array([len(group) for group in groups])
        return np.repeat(np.add.reduceat(rows, sizes.cumsum() - sizes) / sizes, sizes)

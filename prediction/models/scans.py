"""A recorded scan, partitioned anew: any architecture, groups and copies, balanced by Omega's own policy."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any, ClassVar, get_args

import numpy as np
from numpy.typing import NDArray

from dask_ballast.analysis.runs import Run
from dask_ballast.mapping.strategies.omega import Omega, Piece
from dask_ballast.mapping.strategies.strategy import BUCKETS, Demand
from dask_ballast.prediction.models.model import Keys, Repartitioned, Settable, bucket_table, entering, positive
from dask_ballast.prediction.simulator.job import Compute, Script, Work
from dask_ballast.prediction.simulator.scheduler import Simulation
from dask_ballast.store.schema import Shape
from dask_ballast.workloads.scan import architectures
from dask_ballast.workloads.scan.architectures import PIECES_PER_THREAD, Architecture

# Of a piece's time, the part that does not shrink with it.
_PIECE_SECONDS = 5e-4
# A fetched piece is also packed by its holder.
_FETCH_COPIES = 2


class Scans(Repartitioned):
    settable: ClassVar[Settable] = {
        "architecture": get_args(Architecture),
        "copies": positive(int),
        "balance": ("true", "false"),
    }
    fitted = False

    def __init__(self, run: Run, outline: Mapping[str, Any]) -> None:
        super().__init__(run, outline)
        pieces = self.tasks[self.tasks["prefix"] == "scan"]
        self._rows = rows = max(1, sum(outline["slices"]))
        cpu = pieces["cpu_seconds"].sum()
        self._row_seconds = max(cpu / 2, cpu - len(pieces) * _PIECE_SECONDS) / rows
        self._row_need, self._row_output = pieces["need_bytes"].sum() / rows, pieces["output_bytes"].sum() / rows
        # Gathering and merging the answer.
        self._tail_seconds = max(0.0, run.info["figures"]["seconds"] - pieces["stop"].max())

    def reshape(self, shape: Shape, keys: Keys) -> Shape:
        return architectures.reshaped(keys["architecture"], shape)

    def script(self, simulation: Simulation, keys: Keys) -> Script:
        shape, names, costs = simulation.hardware.shape, simulation.hardware.names, simulation.costs
        groups = architectures.groups_of([worker.group for worker in shape])
        holders = [
            [names[at] for at in its] for its in architectures.holders_of(keys["architecture"], groups, keys["copies"])
        ]
        rows, row_bytes, homes = self._fragment_rows(groups), self.outline["row_bytes"], [its[0] for its in holders]
        for count, its in zip(rows, holders, strict=True):
            for name in its * (keys["architecture"] != "shared-disk"):
                simulation.hold(Work("scan-load", output_bytes=int(count * row_bytes)), name)
        shared = keys["architecture"] == "shared-disk"
        readers: dict[Hashable, list[str]] = {at: names if shared else its for at, its in enumerate(holders)}
        link = simulation.hardware.link_bytes_per_second or np.inf
        speed = 1 / (1 / link + _FETCH_COPIES * costs.byte_seconds)
        omega = Omega(readers.__getitem__, str(keys["balance"]).lower() == "true", speed)

        piece_rows = self._rows / (sum(worker.threads for worker in shape) * PIECES_PER_THREAD)
        piece_bytes = int(piece_rows * row_bytes)
        table, _ = bucket_table(simulation, homes, Demand(dict.fromkeys(homes, piece_bytes), piece_bytes))
        works = []
        for at, count in enumerate(rows):
            pieces = max(1, round(count / piece_rows))
            sizes = (int(count / pieces * self._row_output), int(count / pieces * self._row_need))
            for number in range(pieces):
                works.append(Work("scan", (), _PIECE_SECONDS + count / pieces * self._row_seconds, 0.0, *sizes))
                omega.add(Piece(works[-1], at, piece_bytes), homes[table[at, number * 61 % BUCKETS]])

        def deal(ended: Work | None = None, seconds: float = 0.0) -> None:
            if ended and not ended.exchanges:
                omega.scanned(ended.on[0], seconds)
            for piece, name in omega.deal(simulation.placing.running):
                work, its = piece.key, readers[piece.fragment]
                assert isinstance(work, Work)
                work.on = (name,)
                if name not in its:
                    work.exchanges = [(its[0], name, piece.bytes)]
                    work.cpu_seconds += piece.bytes * costs.byte_seconds * (_FETCH_COPIES - 1)
                simulation.submit([work], [work])

        yield from entering(simulation, len(works))
        for work in works:
            work.wanted = True
        simulation.watcher = deal
        deal()
        yield works
        yield Compute(self._tail_seconds)

    def _fragment_rows(self, groups: list[list[int]]) -> NDArray[Any]:
        """From the rows in fine slices of the key. A second method is taken to divide each group evenly."""
        slices, count = self.outline["slices"], sum(map(len, groups))
        ends = np.interp(np.linspace(0, 1, count + 1), np.linspace(0, 1, len(slices) + 1), np.cumsum([0, *slices]))
        between, within = self.outline["methods"]
        rows = np.full(count, self._rows / count) if between == "round-robin" else np.diff(ends)
        if within == between:
            return rows
        sizes = np.array([len(group) for group in groups])
        return np.repeat(np.add.reduceat(rows, sizes.cumsum() - sizes) / sizes, sizes)

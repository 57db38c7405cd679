"""The scan workload, from its settings to its checked result."""

from __future__ import annotations

import secrets
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from distributed import Client

from dask_ballast.mapping.strategies.strategy import Demand
from dask_ballast.monitor.messages import COPIES_ANNOTATION, PIECE_ANNOTATION
from dask_ballast.store.errors import BallastError
from dask_ballast.store.schema import Shape
from dask_ballast.store.units import size
from dask_ballast.workloads.inputs import locating
from dask_ballast.workloads.scan import architectures, tasks, verify
from dask_ballast.workloads.scan.fragmenting import Extent, Fragmenting
from dask_ballast.workloads.scan.planning import open_table, plan
from dask_ballast.workloads.scan.query import ROW
from dask_ballast.workloads.scan.settings import ScanSettings
from dask_ballast.workloads.scan.steps import ScanOutline, pieces_of, rows_per_piece
from dask_ballast.workloads.scan.tasks import FragmentedTable, Place
from dask_ballast.workloads.supersteps.parts import Held
from dask_ballast.workloads.supersteps.submitting import Superstep, finish, map_buckets, memory_limits
from dask_ballast.workloads.upkeep import trim
from dask_ballast.workloads.workload import Measured, StepTimer, Workload

_PROBE_BYTES = 2**24
# The bins in the key's histogram. Every number of workers up to 8 divides it.
_SLICES = 840
# Past this share of its limit, Dask spills a worker's results.
_HELD_SHARE = 0.6
_NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype(), pa.bool_(): pd.BooleanDtype()}


@dataclass(frozen=True)
class TableLayout:
    """How the table is fragmented. ``holders`` and ``rows`` have an entry for each fragment."""

    source: FragmentedTable
    holders: list[list[str]]
    rows: list[int]
    row_bytes: float
    # For the forecast: the rows in each of ``_SLICES`` equal slices of the key's range or hash.
    slices: list[int]


@dataclass(frozen=True)
class LoadedTable:
    layout: TableLayout
    places: list[Place]
    futures: list[Held]
    piece_rows: int
    bytes_per_second: float = 0.0


@dataclass(frozen=True)
class ScanAnswer:
    table: pa.Table
    loaded: LoadedTable


class Scan(Workload):
    settings_type = ScanSettings
    shapes_cluster = True

    def __init__(self, settings: ScanSettings, seed: int) -> None:
        self._settings = settings
        between = settings.fragmenting or ("range" if settings.fragment_by else "round-robin")
        self._methods = (between, settings.within_group or between)
        if set(self._methods) != {"round-robin"} and not settings.fragment_by:
            raise BallastError("fragment_by: is missing; name the column to take ranges or hashes of")
        self._table = open_table(settings.table, seed, settings.reading())
        self._stamp = locating.stamp(*self.inputs())
        self._query, self._schema, self._key = plan(settings, self._table, self._stamp)
        cache_key = (self._query.columns, self._query.aggregates, self._query.labels, repr(settings.where))
        self._expected = _answer_cache((self._table, self._stamp, cache_key))
        if not self._expected:
            self._expected.append(verify.expected_answer(self._table, self._schema, self._query))
        self._groups: list[str | None] | None = None

    def worker_inputs(self) -> list[Path]:
        return [table] if isinstance(table := self._settings.table, Path) else []

    def accounts(self) -> list[str]:
        return [account.decode()] if (account := (self._schema.metadata or {}).get(b"account")) else []

    def reshape(self, shape: Shape) -> Shape:
        if (folder := self._settings.shared_folder) and not folder.is_dir():
            raise BallastError(f"{folder}: no such folder; make it, or correct shared_folder")
        shape = architectures.reshaped(self._settings.architecture, shape)
        self._groups = [worker.group for worker in shape]
        self._layout({f"w{at}": worker.memory_bytes for at, worker in enumerate(shape)})
        return shape

    def _layout(self, limits: dict[str, int]) -> TableLayout:
        settings, names = self._settings, list(limits)
        # Workers that Ballast did not start cannot be merged, so each stands for a whole node.
        labels = self._groups or (names if settings.architecture.endswith("everything") else [None] * len(names))
        groups = architectures.groups_of(labels)
        holders = architectures.holders_of(settings.architecture, groups, settings.copies)
        key = self._key.name if self._key else None
        source, rows, row_bytes, slices = _survey(
            self._table, self._schema, key, self._methods, tuple(map(len, groups)), self._stamp
        )
        for at, name in enumerate(names):
            held = [
                count * row_bytes
                for count, fragment_holders in zip(rows, holders, strict=True)
                if at in fragment_holders
            ]
            if len(held) > 1 and limits[name] and sum(held) > _HELD_SHARE * limits[name]:
                raise BallastError(
                    f"copies: {name} would hold {size(sum(held))}, and spills past {size(_HELD_SHARE * limits[name])}; "
                    f"set copies = {len(held) - 1}, or give it more memory"
                )
        return TableLayout(
            source, [[names[at] for at in fragment_holders] for fragment_holders in holders], rows, row_bytes, slices
        )

    def load(self, client: Client) -> LoadedTable:
        settings, limits = self._settings, memory_limits(client)
        if settings.architecture == "shared-everything":
            limits = dict([max(limits.items(), key=lambda worker: worker[1])])
        layout = self._layout(limits)
        self._outline = ScanOutline(row_bytes=layout.row_bytes, slices=layout.slices, methods=self._methods)
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        threads = sum(worker["nthreads"] for worker in workers if str(worker["name"]) in limits)
        piece_rows = rows_per_piece(sum(layout.rows), threads)
        client.run(tasks.load_kernels, self._query, pa.table(next(tasks.numbered(self._table, self._schema))))
        if settings.architecture == "shared-disk":
            loaded = LoadedTable(layout, list(self._stage(client, layout)), [], piece_rows)
        else:
            loaded = self._hold(client, layout, piece_rows)
        client.run(trim)
        return loaded

    def _stage(self, client: Client, layout: TableLayout) -> list[Path]:
        step, token, folder = Superstep(client), secrets.token_hex(8), self._settings.shared_folder
        staged = [
            step.add(
                "scan-load",
                home,
                tasks.stage,
                layout.source,
                at,
                self._query.coded,
                folder,
                f"ballast-{token}-{at}.arrow",
            )
            for at, (home,) in enumerate(layout.holders)
        ]
        paths: list[Path] = client.gather(step.submit(staged))
        if not all(client.run(tasks.can_see, paths).values()):
            client.run(tasks.unstage, paths)
            raise BallastError(f"not every worker sees {paths[0].parent}; set shared_folder to a folder that all share")
        return paths

    def _hold(self, client: Client, layout: TableLayout, piece_rows: int) -> LoadedTable:
        step = Superstep(client)
        copies = [
            [step.add("scan-load", name, tasks.load, layout.source, at, self._query.coded) for name in holders]
            for at, holders in enumerate(layout.holders)
        ]
        places: list[Any] = [tuple(copy.key for copy in fragment_copies) for fragment_copies in copies]
        for fragment_copies, keys in zip(copies, places, strict=True):
            for copy in fragment_copies:
                step.annotate(copy, COPIES_ANNOTATION, keys)
        futures = step.submit([copy for fragment_copies in copies for copy in fragment_copies])
        finish(futures)
        loaded, largest = LoadedTable(layout, places, futures, piece_rows), int(np.argmax(layout.rows))
        non_holders = [home for home, *_ in layout.holders if home not in layout.holders[largest]]
        if not (self._settings.balance and non_holders):
            return loaded
        step, rows = Superstep(client), min(piece_rows, int(_PROBE_BYTES / layout.row_bytes) + 1)
        (probe,) = step.submit([step.add("scan-probe", non_holders[-1], tasks.bytes_per_second, places[largest], rows)])
        return replace(loaded, bytes_per_second=probe.result())

    def run(self, client: Client, loaded: LoadedTable, step: StepTimer) -> ScanAnswer:
        layout, homes = loaded.layout, [home for home, *_ in loaded.layout.holders]
        piece_bytes = int(loaded.piece_rows * layout.row_bytes)
        try:
            with step() as record:
                mapping = map_buckets(client, homes, Demand(dict.fromkeys(homes, piece_bytes), piece_bytes))
                pieces = list(pieces_of(layout.rows, loaded.piece_rows, mapping))
                superstep, scans = Superstep(client, record.number), []
                for at, owner, start, rows in pieces:
                    place = loaded.places[at]
                    keys = () if isinstance(place, Path) else place
                    note = (keys, piece_bytes, self._settings.balance, loaded.bytes_per_second)
                    scans.append(superstep.add("scan", homes[owner], tasks.scan, self._query, place, start, rows))
                    superstep.annotate(scans[-1], PIECE_ANNOTATION, note)
                parts = client.gather(superstep.submit(scans))
                for (worker, *_), piece in zip(parts, pieces, strict=True):
                    record.items[worker] += 1
                    record.work[worker] += piece.rows
                self._outline["gil_seconds"] = sum(seconds for *_, seconds in parts)
                return ScanAnswer(self._query.merged([tasks.unpacked(part) for _, part, _ in parts]), loaded)
        except BaseException:
            self._unstage(client, loaded)
            raise

    def collect(self, client: Client, answer: ScanAnswer) -> pa.Table:
        self._unstage(client, answer.loaded)
        return self._query.in_order(answer.table)

    def _unstage(self, client: Client, loaded: LoadedTable) -> None:
        if paths := [place for place in loaded.places if isinstance(place, Path)]:
            client.run(tasks.unstage, paths, on_error="ignore")

    def result(self, answer: pa.Table) -> pd.DataFrame:
        table = answer.select([name for name in answer.column_names if name != ROW]).rename_columns(self._query.labels)
        # A float could not hold every integer.
        columns = (column.to_pandas(types_mapper=_NULLABLE.get if column.null_count else None) for column in table)
        return pd.DataFrame(dict(zip(table.column_names, columns, strict=True)))

    def verify(self, answer: pa.Table) -> str | None:
        return verify.difference(answer, self._expected[0])

    def measure(self, answer: pa.Table, steps: pd.DataFrame) -> Measured:
        work = steps.groupby("worker")["work"].sum()
        if self._query.aggregates is not None:
            self._outline["groups"] = len(answer)
        return Measured({"imbalance": float(work.max() / work.mean()) if work.any() else None}, outline=self._outline)


@lru_cache(maxsize=8)
def _answer_cache(cache_key: object) -> list[pa.Table]:
    """A list that caches the verifier's answer, shared by the variants with the same table and query."""
    return []


@lru_cache(maxsize=64)
def _survey(
    table: Any, schema: pa.Schema, key: str | None, methods: tuple[str, str], sizes: tuple[int, ...], stamp: object
) -> tuple[FragmentedTable, list[int], float, list[int]]:
    """The fragmented table, each fragment's rows, the bytes of a row, and each slice's rows."""
    keys = (batch[0] for batch in table.batches(pa.schema([schema.field(key)]))) if "range" in methods else ()
    source = FragmentedTable(table, schema, key, Fragmenting(*methods, sizes, Extent.of(keys)))
    rows, total_bytes = np.zeros(sum(sizes), np.int64), 0
    fine, slices = Fragmenting(methods[0], methods[0], (_SLICES,), source.fragmenting.extent), np.zeros(_SLICES, int)
    for batch, fragments in source.placed():
        slices += np.bincount(fine.fragments(batch[key] if key else None, batch[ROW].to_numpy()), minlength=_SLICES)
        rows += np.bincount(fragments, minlength=len(rows))
        total_bytes += batch.nbytes
    return source, rows.tolist(), max(1.0, total_bytes / max(1, rows.sum())), slices.tolist()

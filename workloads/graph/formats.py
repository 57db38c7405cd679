"""Chooses the reader for a graph file, and reads Matrix Market, Graphalytics, adjacency lists and Parquet."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dask_ballast.store.errors import BallastError
from dask_ballast.store.units import counted
from dask_ballast.workloads.graph.dialect import COMMENT, Dialect, column_positions, sniff, weights_warning
from dask_ballast.workloads.graph.edge_list import EdgeList, ids_of
from dask_ballast.workloads.graph.source import EdgeBatch, Ids, IdsTooLarge, Source
from dask_ballast.workloads.inputs.delimited import WHITESPACE, Delimited, RowBatch, prepared
from dask_ballast.workloads.inputs.locating import here, parquet_files
from dask_ballast.workloads.inputs.reading import PLAIN, ReadOptions
from dask_ballast.workloads.inputs.textfiles import TextFile, content_suffix, require_file

_SUFFIXES = {
    ".mtx": "matrix-market",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".e": "graphalytics",
    ".v": "graphalytics",
}


def open_graph(
    path: Path,
    file_format: str | None = None,
    columns: Sequence[str] | None = None,
    header: bool | None = None,
    text_ids: bool | None = None,
    reading: ReadOptions = PLAIN,
) -> Source:
    if path.is_dir() and file_format in (None, "parquet"):
        return ParquetEdges(path, columns, bool(text_ids))
    require_file(path)
    file = TextFile(path, reading)
    match file_format or _SUFFIXES.get(content_suffix(path)):
        case "matrix-market":
            return MatrixMarket(file)
        case "parquet":
            return ParquetEdges(path, columns, bool(text_ids))
        case "graphalytics":
            return Graphalytics(file, text_ids)
        case "adjacency":
            return Adjacency(file, bool(text_ids))
        case _:
            return EdgeList(sniff(file, columns, header, text_ids))


def _with_decimal_points(file: TextFile) -> TextFile:
    """Default to decimal points, for formats that are written by programs."""
    return TextFile(file.path, replace(file.reading, decimal=file.reading.decimal or "."))


class MatrixMarket(EdgeList):
    """Entry (i, j) is the edge i -> j. Ids are the file's own, from 1."""

    def __init__(self, file: TextFile) -> None:
        banner = "".join(line for _, line in file.head(1)).lower().split()
        if len(banner) != 5 or banner[:3] != ["%%matrixmarket", "matrix", "coordinate"]:
            raise BallastError(f"{file}, line 1: must start with '%%MatrixMarket matrix coordinate'; add that line")
        number, line = next(
            (pair for pair in file.lines() if pair[1].strip() and not re.match(COMMENT, pair[1])), (0, "")
        )
        if not (sizes := re.fullmatch(r"\s*(\d+)\s+(\d+)\s+(\d+)\s*", line)):
            place = f", line {number}" if number else ""
            raise BallastError(f"{file}{place}: the line of sizes must give rows, columns and entries; add it")
        self.id_range = range(1, max(int(sizes[1]), int(sizes[2])) + 1)
        self._entries = int(sizes[3])
        width = {"pattern": 2, "complex": 4}.get(banner[3], 3)
        table = Delimited(_with_decimal_points(file), WHITESPACE, number + 1, ("",) * width, COMMENT)
        super().__init__(Dialect(table, (0, 1, 2)[:width], False, banner[4] != "general"))

    def batches(self, weighted: bool) -> Iterator[EdgeBatch]:
        assert self.id_range is not None
        count, last = 0, len(self.id_range)
        for rows, batch in self._parsed(weighted):
            inside = (np.minimum(*batch[:2]) >= 1) & (np.maximum(*batch[:2]) <= last)
            rows.require(inside, f"is outside the matrix, whose indices run from 1 to {last}; correct it")
            count += len(inside)
            yield batch
        if count != self._entries:
            raise BallastError(
                f"{self}, line {self._table.first_line - 1}: announces {self._entries} entries, and the file "
                f"has {count}; check that the file is whole"
            )


class Graphalytics(EdgeList):
    """Edges in NAME.e, and vertices in NAME.v if there is one."""

    def __init__(self, file: TextFile, text_ids: bool | None) -> None:
        path = file.path

        def sibling(suffix: str) -> Path:
            return path.with_name(re.sub(r"\.[evEV](\.\w+)?$", rf"{suffix}\1", path.name))

        edges = path if content_suffix(path) == ".e" else sibling(".e")
        self._vertices = sibling(".v")
        super().__init__(sniff(_with_decimal_points(TextFile(edges, file.reading)), None, None, text_ids))
        self.files = [edges, self._vertices] if self._vertices != edges and self._vertices.is_file() else [edges]

    def lone_vertices(self) -> Iterator[Ids]:
        if len(self.files) > 1:
            reading = replace(self._table.file.reading, skip_rows=None, skip_footer=None)
            table = Delimited(TextFile(self._vertices, reading), "\t", 1, ("",), COMMENT)
            for rows in table.batches():
                rows.require(rows.counts == 1, "has more than an id; write one on each line")
                yield ids_of(table, rows, 0, self.text_ids)


class Adjacency(Source):
    """Each line is a vertex, then its neighbours."""

    def __init__(self, file: TextFile, text_ids: bool) -> None:
        self._file = _with_decimal_points(file)
        self.text_ids = text_ids

    def __str__(self) -> str:
        return str(self._file)

    def batches(self, weighted: bool) -> Iterator[EdgeBatch]:
        for ids, offsets in self._lists():
            owners = np.repeat(offsets[:-1], np.diff(offsets))
            neighbours = np.flatnonzero(owners != np.arange(len(owners)))
            yield EdgeBatch(ids.take(owners[neighbours]), ids.take(neighbours))

    def lone_vertices(self) -> Iterator[Ids]:
        return (ids.take(offsets[:-1]) for ids, offsets in self._lists())

    def _lists(self) -> Iterator[tuple[Ids, Any]]:
        table, count = Delimited(self._file, WHITESPACE, 1, ("",)), 0
        for number, block in self._file.blocks():
            lines = pc.ascii_trim(pa.array(prepared(block, "", COMMENT).split("\n")), " \t,;:")
            filled = np.flatnonzero(pc.not_equal(lines, ""))
            fields = pc.split_pattern_regex(lines.take(filled), r"[\s,;:]+")
            line_of = number + filled[np.asarray(pc.list_parent_indices(fields))]
            id_rows = RowBatch(self._file, line_of, np.ones(len(line_of)), [fields.flatten()])
            yield ids_of(table, id_rows, 0, self.text_ids), np.asarray(fields.offsets)
            count += len(filled)
        self.account = self._file.account(f"{counted(count, 'list')} of {'text' if self.text_ids else 'integer'} ids")


class Columnar(Source):
    """The base of sources that give edges as Arrow record batches."""

    def __init__(self, name: str, schema: Any, columns: Sequence[str] | None, text_ids: bool) -> None:
        self._name = name
        names = [name for name in schema.names if not name.startswith("__index_level_")]
        if len(names) < 2:
            raise BallastError(f"{self}: has fewer than two columns; it needs a source and a target")
        positions = column_positions(Path(name), names, columns)
        self.names, self.doubt = [names[at] for at in positions], weights_warning(names, positions)
        types = [getattr(kind := schema.field(name).type, "value_type", kind) for name in self.names[:2]]
        self.text_ids = text_ids or not all(pa.types.is_integer(t) or pa.types.is_floating(t) for t in types)

    def __str__(self) -> str:
        return self._name

    def batches(self, weighted: bool) -> Iterator[EdgeBatch]:
        names, row = self.names if weighted else self.names[:2], 1
        try:
            for batch in self._record_batches(names):
                for name in names:
                    self._require(batch[name].is_valid(), row, f"{name!r} is empty; fill it in or drop the row")
                weights = np.asarray(batch[names[2]].cast(pa.float64())) if len(names) > 2 else None
                if weights is not None:
                    usable = (weights >= 0) & np.isfinite(weights)
                    self._require(usable, row, f"{names[2]!r} is not a weight of zero or more; correct it")
                yield EdgeBatch(self._ids(batch[names[0]]), self._ids(batch[names[1]]), weights)
                row += len(batch)
            kind = "text" if self.text_ids else "integer"
            self.account = f"{Path(self._name).name}: {counted(row - 1, 'edge')} of {', '.join(names)}, with {kind} ids"
        except (pa.ArrowException, OSError, KeyError) as error:
            raise _unreadable(self, error) from None

    def _record_batches(self, names: list[str]) -> Iterator[Any]:
        raise NotImplementedError

    def _ids(self, column: Any) -> Ids:
        if self.text_ids:
            return column.cast(pa.string())
        if column.type == pa.uint64() and pc.max(column).as_py() >= 2**63:
            raise IdsTooLarge
        return column.cast(pa.int64()).to_numpy()

    def _require(self, good: Any, first_row: int, problem: str) -> None:
        if len(bad := np.flatnonzero(~np.asarray(good))):
            raise BallastError(f"{self}, row {first_row + bad[0]}: {problem}")


class ParquetEdges(Columnar):
    def __init__(self, path: Path, columns: Sequence[str] | None, text_ids: bool) -> None:
        self._path = path
        try:
            if not (files := parquet_files(here(path))):
                raise BallastError(f"{path}: is an empty folder; name a file, or a folder of Parquet files")
            super().__init__(str(path), pq.read_schema(files[0]), columns, text_ids)
        except (pa.ArrowException, OSError) as error:
            raise _unreadable(path, error) from None

    def _record_batches(self, names: list[str]) -> Iterator[Any]:
        files = map(pq.ParquetFile, parquet_files(here(self._path)))
        return chain.from_iterable(file.iter_batches(batch_size=500_000, columns=names) for file in files)


def _unreadable(source: object, error: Exception) -> BallastError:
    reason = " ".join(str(error).split())
    return BallastError(f"{source}: cannot be read as Parquet edges ({reason}); check the file and `columns`")

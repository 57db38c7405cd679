"""The other files that hold graphs, and the choice of a reader."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dask_ballast.store.errors import BallastError
from dask_ballast.workloads.graph.dialect import WHITESPACE, Dialect, column_positions, doubt_of_weights, sniff
from dask_ballast.workloads.graph.edge_list import EdgeList, Lines, data_lines
from dask_ballast.workloads.graph.source import EdgeBatch, Ids, IdsTooLarge, Source
from dask_ballast.workloads.inputs.locating import files_in, here
from dask_ballast.workloads.inputs.textfiles import content_suffix, open_text, require_file

_COMMENT = r"^\s*[#%]"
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
) -> Source:
    if path.is_dir() and file_format in (None, "parquet"):
        return Parquet(path, columns, bool(text_ids))
    require_file(path)
    match file_format or _SUFFIXES.get(content_suffix(path)):
        case "matrix-market":
            return MatrixMarket(path)
        case "parquet":
            return Parquet(path, columns, bool(text_ids))
        case "graphalytics":
            return Graphalytics(path, text_ids)
        case "adjacency":
            return Adjacency(path, bool(text_ids))
        case _:
            return EdgeList(path, sniff(path, columns, header, text_ids))


class MatrixMarket(EdgeList):
    """Entry (i, j) is the edge i -> j. Ids are the file's own, from 1."""

    def __init__(self, path: Path) -> None:
        with open_text(path) as file:
            banner = file.readline(1000).lower().split()
        if len(banner) != 5 or banner[:3] != ["%%matrixmarket", "matrix", "coordinate"]:
            raise BallastError(f"{path}, line 1: must start with '%%MatrixMarket matrix coordinate'; add that line")
        lines = next(data_lines(path, _COMMENT), None)
        sizes = re.fullmatch(r"\s*(\d+)\s+(\d+)\s+(\d+)\s*", lines.text[0].as_py()) if lines else None
        if lines is None or sizes is None:
            place = f", line {lines.numbers[0]}" if lines else ""
            raise BallastError(f"{path}{place}: the line of sizes must give rows, columns and entries; add it")
        self.id_range = range(1, max(int(sizes[1]), int(sizes[2])) + 1)
        self._entries = int(sizes[3])
        width = {"pattern": 2, "complex": 4}.get(banner[3], 3)
        columns = (0, 1, 2)[:width]
        first = int(lines.numbers[0]) + 1
        super().__init__(path, Dialect(WHITESPACE, _COMMENT, first, width, columns, False, banner[4] != "general"))

    def batches(self, weighted: bool) -> Iterator[EdgeBatch]:
        assert self.id_range is not None
        count, last = 0, len(self.id_range)
        for lines, batch in self._parsed(weighted):
            inside = (np.minimum(*batch[:2]) >= 1) & (np.maximum(*batch[:2]) <= last)
            lines.require(inside, f"is outside the matrix, whose indices run from 1 to {last}; correct it")
            count += len(inside)
            yield batch
        if count != self._entries:
            raise BallastError(
                f"{self}, line {self._dialect.first_line - 1}: announces {self._entries} entries, and the file "
                f"has {count}; check that the file is whole"
            )


class Graphalytics(EdgeList):
    """Edges in NAME.e, and vertices in NAME.v if there is one."""

    def __init__(self, path: Path, text_ids: bool | None) -> None:
        def sibling(suffix: str) -> Path:
            return path.with_name(re.sub(r"\.[evEV](\.\w+)?$", rf"{suffix}\1", path.name))

        edges = path if content_suffix(path) == ".e" else sibling(".e")
        self._vertices = sibling(".v")
        super().__init__(edges, sniff(edges, None, None, text_ids))
        self.files = [edges, self._vertices] if self._vertices != edges and self._vertices.is_file() else [edges]

    def lone_vertices(self) -> Iterator[Ids]:
        if len(self.files) > 1:
            for lines in data_lines(self._vertices, _COMMENT):
                yield lines.ids(pc.ascii_trim_whitespace(lines.text), self.text_ids)


class Adjacency(Source):
    """Each line is a vertex, then its neighbours."""

    def __init__(self, path: Path, text_ids: bool) -> None:
        self._path = path
        self.text_ids = text_ids

    def __str__(self) -> str:
        return str(self._path)

    def batches(self, weighted: bool) -> Iterator[EdgeBatch]:
        for ids, offsets in self._lists():
            owners = np.repeat(offsets[:-1], np.diff(offsets))
            neighbours = np.flatnonzero(owners != np.arange(len(owners)))
            yield EdgeBatch(ids.take(owners[neighbours]), ids.take(neighbours))

    def lone_vertices(self) -> Iterator[Ids]:
        return (ids.take(offsets[:-1]) for ids, offsets in self._lists())

    def _lists(self) -> Iterator[tuple[Ids, Any]]:
        for lines in data_lines(self._path, _COMMENT):
            fields = pc.split_pattern_regex(pc.ascii_trim(lines.text, " \t,;:"), r"[\s,;:]+")
            line_of = np.asarray(pc.list_parent_indices(fields))
            each = Lines(self._path, lines.numbers[line_of], pa.DictionaryArray.from_arrays(line_of, lines.text))
            yield each.ids(fields.flatten(), self.text_ids), np.asarray(fields.offsets)


class Parquet(Source):
    def __init__(self, path: Path, columns: Sequence[str] | None, text_ids: bool) -> None:
        self._path = path
        try:
            if not (files := self._files()):
                raise BallastError(f"{path}: is an empty folder; name a file, or a folder of Parquet files")
            schema = pq.read_schema(files[0])
        except (pa.ArrowException, OSError) as error:
            raise self._unreadable(error) from None
        names = [name for name in schema.names if not name.startswith("__index_level_")]
        if len(names) < 2:
            raise BallastError(f"{path}: has fewer than two columns; it needs a source and a target")
        positions = column_positions(path, names, columns)
        self._names, self.doubt = [names[at] for at in positions], doubt_of_weights(names, positions)
        types = [getattr(kind := schema.field(name).type, "value_type", kind) for name in self._names[:2]]
        self.text_ids = text_ids or not all(pa.types.is_integer(t) or pa.types.is_floating(t) for t in types)

    def __str__(self) -> str:
        return str(self._path)

    def batches(self, weighted: bool) -> Iterator[EdgeBatch]:
        names, row = self._names if weighted else self._names[:2], 1
        try:
            parts = (pq.ParquetFile(file).iter_batches(batch_size=500_000, columns=names) for file in self._files())
            for batch in chain.from_iterable(parts):
                for name in names:
                    self._require(batch[name].is_valid(), row, f"{name!r} is empty; fill it in or drop the row")
                weights = np.asarray(batch[names[2]].cast(pa.float64())) if len(names) > 2 else None
                if weights is not None:
                    self._require(weights >= 0, row, f"{names[2]!r} is not a weight of zero or more; correct it")
                yield EdgeBatch(self._ids(batch[names[0]]), self._ids(batch[names[1]]), weights)
                row += len(batch)
        except (pa.ArrowException, OSError, KeyError) as error:
            raise self._unreadable(error) from None

    def _files(self) -> list[Path]:
        """A folder, as Dask and Spark write one, also holds such files as _metadata."""
        path = here(self._path)
        return [file for file in files_in(path) if file == path or not file.name.startswith(("_", "."))]

    def _ids(self, column: Any) -> Ids:
        if self.text_ids:
            return column.cast(pa.string())
        if column.type == pa.uint64() and pc.max(column).as_py() >= 2**63:
            raise IdsTooLarge
        return column.cast(pa.int64()).to_numpy()

    def _require(self, good: Any, first_row: int, problem: str) -> None:
        if len(bad := np.flatnonzero(~np.asarray(good))):
            raise BallastError(f"{self._path}, row {first_row + bad[0]}: {problem}")

    def _unreadable(self, error: Exception) -> BallastError:
        reason = " ".join(str(error).split())
        return BallastError(f"{self._path}: cannot be read as Parquet edges ({reason}); check the file and `columns`")

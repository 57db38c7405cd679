"""The tables that a scan reads, a batch at a time: Parquet, and a generated one."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.dataset

from dask_ballast.store.errors import BallastError
from dask_ballast.store.units import counted
from dask_ballast.workloads.inputs.locating import here
from dask_ballast.workloads.inputs.values import DATE_LIKE

BATCH_ROWS = 2**20
KEYS = 1_000_000
_KINDS = ("air", "bus", "cycle", "ferry", "foot", "metro", "rail", "taxi")


class Table(Hashable, Protocol):
    @property
    def names(self) -> Sequence[str]: ...

    def schema(self, columns: Sequence[str]) -> pa.Schema:
        """The schema of these columns.

        A text column's metadata may hold ``example``, a cell that makes it text, and ``doubt``, the error to raise if
        the column is ordered or aggregated.
        """

    def batches(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        """The rows, in the same order on every call."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise BallastError(f"{path}: cannot be read ({error!s:.200}); check that it is a whole table") from None


@dataclass(frozen=True)
class ParquetTable:
    """A file, or a folder of them."""

    path: Path

    def _dataset(self) -> pa.dataset.Dataset:
        with reading(self.path):
            path = here(self.path)
            plain = pa.dataset.dataset(path, format="parquet")
            values: defaultdict[str, set[str]] = defaultdict(set)
            for file in plain.files:
                for name, is_key, value in (part.partition("=") for part in Path(file).relative_to(path).parent.parts):
                    if is_key:
                        values[name].add(value)
            stored = dict(zip(plain.schema.names, plain.schema.types, strict=True))
            keys = pa.schema([(name, stored.get(name) or _type_of_keys(texts)) for name, texts in values.items()])
            by_folders = pa.dataset.partitioning(keys, flavor="hive")
            return pa.dataset.dataset(path, format="parquet", partitioning=by_folders) if values else plain

    @property
    def names(self) -> Sequence[str]:
        return [name for name in self._dataset().schema.names if not name.startswith("__index_level_")]

    def schema(self, columns: Sequence[str]) -> pa.Schema:
        dataset = self._dataset()
        fields = [pa.field(name, _plain(dataset.schema.field(name).type)) for name in columns]
        texts = [field.name for field in fields if field.type in (pa.string(), pa.large_string())]
        with reading(self.path):
            head = dataset.head(100, columns=texts, use_threads=False).to_pydict() if texts else {}
            found = f"{counted(dataset.count_rows(), 'row')} of {', '.join(f'{f.name} ({f.type})' for f in fields)}"
        fields = [field.with_metadata(self._doubt(field.name, head.get(field.name, []))) for field in fields]
        return pa.schema(fields, {"account": f"{self.path.name}: {found}"})

    def _doubt(self, name: str, cells: list[str | None]) -> dict[str, str]:
        """Metadata that flags dates stored as text, which sort correctly only if the year comes first."""
        dates = [cell for cell in cells if cell and re.match(DATE_LIKE, cell) and not re.match(r"\d{4}", cell)]
        if 2 * len(dates) <= sum(map(bool, cells)):
            return {}
        problem = f"column {name!r} holds text such as {dates[0]!r:.40}, which has no order of dates; store it as dates"
        return {"example": dates[0], "doubt": f"{self.path}: {problem}"}

    def batches(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        sparing = {"use_threads": False, "batch_readahead": 0, "fragment_readahead": 0}
        with reading(self.path):
            for batch in self._dataset().to_batches(columns=schema.names, batch_size=BATCH_ROWS, **sparing):
                yield batch.cast(schema)


def _type_of_keys(texts: set[str]) -> pa.DataType:
    """The type of a Hive partition key, such as year=2026. Arrow's own inference would drop leading zeros."""
    texts = texts - {"__HIVE_DEFAULT_PARTITION__"}
    return pa.int64() if all(re.fullmatch(r"0|-?[1-9]\d{0,17}", text) for text in texts) else pa.string()


def _plain(kind: pa.DataType) -> pa.DataType:
    """The type to read a column as. Dictionaries differ between batches, and most kernels reject string views."""
    if pa.types.is_dictionary(kind):
        return kind.value_type
    if pa.types.is_map(kind):  # pandas cannot write one back
        return pa.list_(pa.struct([kind.key_field, kind.item_field]))
    if pa.types.is_float16(kind):
        return pa.float32()
    textual = pa.types.is_string_view(kind) or pa.types.is_null(kind) or kind == pa.json_()
    return pa.string() if textual else kind


@dataclass(frozen=True)
class SyntheticTable:
    """The share ``skew`` of the rows has the key 0, and the other keys are spread evenly."""

    rows: int
    skew: float
    seed: int
    names = ("key", "amount", "kind", "day")

    def __str__(self) -> str:
        return "the generated table"

    def schema(self, columns: Sequence[str]) -> pa.Schema:
        return pa.schema([(name, self._column(name, 0, 1).type) for name in columns])

    def batches(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        for start in range(0, self.rows, BATCH_ROWS):
            count = min(BATCH_ROWS, self.rows - start)
            yield pa.record_batch([self._column(name, start, count) for name in schema.names], schema=schema)

    def _column(self, name: str, start: int, count: int) -> pa.Array:
        random = np.random.default_rng([self.seed, self.names.index(name), start])
        if name == "key":
            return pa.array(random.integers(0, KEYS, count, np.int32) * (random.random(count) >= self.skew))
        if name == "amount":
            return pa.array(random.random(count) * 1000)
        if name == "kind":
            return pa.array(_KINDS).take(random.integers(0, len(_KINDS), count))
        return pa.array(random.integers(18_262, 20_089, count, np.int32)).cast(pa.date32())  # 2020 to 2024

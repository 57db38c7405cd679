"""Reads a table from CSV or TSV. Each column gets the narrowest type that all its values have."""

from __future__ import annotations

import atexit
import csv
import lzma
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any
from weakref import WeakSet

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dask_ballast.store.errors import BallastError
from dask_ballast.workloads.inputs.locating import here
from dask_ballast.workloads.inputs.textfiles import open_text
from dask_ballast.workloads.scan.header import find_header
from dask_ballast.workloads.scan.tables import reading

_BLOCK_BYTES = 2**23
_TYPES = (pa.int64(), pa.float64(), pa.bool_(), pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC"))
# Only where the column is not text: NA is also Namibia.
_MISSING = ("", "na", "n/a", "#n/a", "null", "none", "nan", "\\n")
# Codes that a number would not keep: with a leading zero, hexadecimal, of 19 digits and more, or for a telephone.
_CODE = r"^[+-]?(0[\dxX]|\d{19,}$)|^\+\d{7,}$"
_in_use: WeakSet[object] = WeakSet()


@atexit.register
def _await_arrow() -> None:
    """A thread of Arrow's lets go of a reader's callback a little later, and aborts a Python that is ending."""
    for _ in range(100):
        if _in_use:
            time.sleep(0.005)


@dataclass(frozen=True)
class Delimited:
    path: Path
    separator: str
    header_line: int
    fields: tuple[str, ...]
    spaced: bool

    @property
    def names(self) -> Sequence[str]:
        return [name for name in self.fields if name]

    def schema(self, columns: Sequence[str]) -> pa.Schema:
        possible = {name: list(_TYPES) for name in columns}
        examples: dict[str, str] = {}
        for texts in self._texts(columns, checking=True):
            for name, text in zip(columns, texts, strict=True):
                distinct, before = text.unique(), possible[name]
                possible[name] = [kind for kind in before if self._typed(distinct, kind) is not None]
                if before and not possible[name]:
                    tried = (distinct[at : at + 1] for at in range(min(len(distinct), 10_000)))
                    unfit = (one for one in tried if all(self._typed(one, kind) is None for kind in before))
                    examples[name] = next(unfit, distinct)[0].as_py() or ""
        return pa.schema(
            pa.field(name, kinds[0]) if kinds else pa.field(name, pa.string(), metadata={"example": examples[name]})
            for name, kinds in possible.items()
        )

    def batches(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        for texts in self._texts(schema.names):
            typed = [self._typed(text, kind) for text, kind in zip(texts, schema.types, strict=True)]
            yield pa.record_batch(typed, schema=schema)

    def _typed(self, text: pa.Array, kind: pa.DataType) -> pa.Array | None:
        if kind == pa.string():
            return text
        text = pc.utf8_trim_whitespace(text)
        text = pc.if_else(pc.is_in(pc.ascii_lower(text), pa.array(_MISSING)), None, text)
        if kind == pa.float64():
            if pc.any(pc.match_substring_regex(text, _CODE)).as_py():
                return None
            text = pc.replace_substring(text, ",", ".") if self.separator == ";" else text
        elif kind == pa.int64() and pc.any(pc.match_substring_regex(text, r"^-?0[\dxX]")).as_py():
            return None
        with suppress(pa.ArrowInvalid):
            return text.cast(kind)
        return None

    def _texts(self, columns: Sequence[str], checking: bool = False) -> Iterator[list[pa.Array]]:
        places = [str(at) for at in range(len(self.fields))]
        broken: list[pa.csv.InvalidRow] = []

        def judge(row: pa.csv.InvalidRow) -> str:
            if not row.text.strip(f' \t"{self.separator}'):
                return "skip"
            broken.append(row)
            return "error"

        _in_use.add(judge)
        options = (
            pa.csv.ReadOptions(
                use_threads=False, block_size=_BLOCK_BYTES, skip_rows=self.header_line, column_names=places
            ),
            pa.csv.ParseOptions(delimiter=self.separator, newlines_in_values=True, invalid_row_handler=judge),
            pa.csv.ConvertOptions(
                column_types=dict.fromkeys(places, pa.string()), null_values=[""], strings_can_be_null=True
            ),
        )
        with reading(self.path):
            try:
                with _bytes_of(here(self.path)) as stream, pa.csv.open_csv(stream, *options) as reader:
                    for batch in reader:
                        if checking and any(pc.any(pc.match_substring(text, "\n")).as_py() for text in batch.columns):
                            checking = False
                            self._check_quotes()
                        yield self._cleaned(batch, columns)
            except pa.ArrowInvalid as error:
                if broken:
                    row = broken[0]
                    raise BallastError(
                        f"{self.path}, row {row.number}: has {row.actual_columns} fields, and the header has "
                        f"{row.expected_columns}; correct or quote {row.text!r:.60}"
                    ) from None
                if "UTF8" in str(error):
                    raise BallastError(f"{self.path}: is not UTF-8 text; save it as UTF-8") from None
                if "Empty CSV" not in str(error):
                    raise

    def _check_quotes(self) -> None:
        """Arrow takes all that follows a stray quote for one field of many lines."""
        csv.field_size_limit(max(csv.field_size_limit(), _BLOCK_BYTES))
        with open_text(self.path) as file:
            rows = csv.reader(islice(file, self.header_line, None), delimiter=self.separator, strict=True)
            line = 0
            try:
                for _ in rows:
                    line = rows.line_num
            except csv.Error:
                place = f"{self.path}, line {self.header_line + line + 1}"
                raise BallastError(f'{place}: a quote is not closed at the end of its field; write " as ""') from None

    def _cleaned(self, batch: pa.RecordBatch, columns: Sequence[str]) -> list[pa.Array]:
        texts = batch.columns
        if self.spaced:
            texts = [pc.if_else(pc.equal(bare, ""), None, bare) for bare in map(pc.utf8_trim_whitespace, texts)]
        filled = texts[0].is_valid()
        for text in texts[1:]:
            filled = pc.or_(filled, text.is_valid())
        return [texts[self.fields.index(name)].filter(filled) for name in columns]


def _bytes_of(path: Path) -> Any:
    suffix = path.suffix.lower()
    return lzma.open(path) if suffix == ".xz" else pa.input_stream(path, {".gz": "gzip", ".bz2": "bz2"}.get(suffix))


def open_delimited(path: Path) -> Delimited:
    return Delimited(path, *find_header(path))

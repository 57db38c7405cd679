"""Reads a table from CSV or TSV. Each column gets the narrowest type that all its values have."""

from __future__ import annotations

import csv
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dask_ballast.store.errors import BallastError
from dask_ballast.workloads.mirror import here
from dask_ballast.workloads.scan.tables import reading
from dask_ballast.workloads.textfiles import open_text

_SEPARATORS = ",\t;|"
_SAMPLE_LINES, _MAX_LINE_CHARACTERS, _BLOCK_BYTES = 200, 1_000_000, 2**23
_TYPES = (pa.int64(), pa.float64(), pa.bool_(), pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC"))
# Only where the column is not text: NA is also Namibia.
_MISSING = ("", "na", "n/a", "#n/a", "null", "none", "nan", "\\n")
# Codes that a number would not keep: with a leading zero, hexadecimal, or of 19 digits and more.
_CODE = r"^[+-]?(0[\dxX]|\d{19,}$)"
_Rows = list[tuple[int, list[str]]]


@dataclass(frozen=True)
class Delimited:
    path: Path
    separator: str
    header_line: int
    # As many as a row has fields; those without a name are empty.
    fields: tuple[str, ...]
    # Whether a space follows each separator.
    spaced: bool

    @property
    def names(self) -> Sequence[str]:
        return [name for name in self.fields if name]

    def schema(self, columns: Sequence[str]) -> pa.Schema:
        possible = {name: list(_TYPES) for name in columns}
        examples: dict[str, str] = {}
        for texts in self._texts(columns):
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

    def _texts(self, columns: Sequence[str]) -> Iterator[list[pa.Array]]:
        places = [str(at) for at in range(len(self.fields))]
        broken: list[pa.csv.InvalidRow] = []

        def judge(row: pa.csv.InvalidRow) -> str:
            if not row.text.strip(f' \t"{self.separator}'):
                return "skip"
            broken.append(row)
            return "error"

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
                for batch in pa.csv.open_csv(here(self.path), *options):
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

    def _cleaned(self, batch: pa.RecordBatch, columns: Sequence[str]) -> list[pa.Array]:
        texts = batch.columns
        if self.spaced:
            texts = [pc.if_else(pc.equal(bare, ""), None, bare) for bare in map(pc.utf8_trim_whitespace, texts)]
        filled = texts[0].is_valid()
        for text in texts[1:]:
            filled = pc.or_(filled, text.is_valid())
        return [texts[self.fields.index(name)].filter(filled) for name in columns]


def open_delimited(path: Path) -> Delimited:
    with open_text(path) as file:
        lines = list(itertools.islice(iter(lambda: file.readline(_MAX_LINE_CHARACTERS), ""), _SAMPLE_LINES))
    if any("\0" in line for line in lines):
        raise BallastError(f"{path}: is neither UTF-8 text nor named .parquet; save it as one of the two")
    splits = {separator: _rows(lines, separator) for separator in _SEPARATORS}
    separator = max(splits, key=lambda separator: _regularity(splits[separator]))
    if not (rows := splits[separator]):
        raise BallastError(f"{path}: is empty; a table needs a header, and rows under it")
    width = _regularity(rows)[2]
    # A title is narrower than the table, or padded with empty fields.
    most = max(sum(map(bool, fields)) for _, fields in rows if len(fields) == width)
    line, header = next(
        (line, fields)
        for line, fields in rows
        if len(fields) == width and sum(map(bool, fields)) >= max(most - 1, min(2, most))
    )
    names = tuple(name.strip() for name in header)
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise BallastError(f"{path}, line {line}: two columns are called {repeated[0]!r}; give each its own name")
    spaced = width > 1 and all(name.startswith(" ") for name in header[1:])
    return Delimited(path, separator, line, names, spaced)


def _rows(lines: list[str], separator: str) -> _Rows:
    """Those that are not empty, each with its last line."""
    reader, rows = csv.reader(lines, delimiter=separator), []
    with suppress(csv.Error):  # an overlong field ends the sample
        for fields in reader:
            if any(map(str.strip, fields)):
                rows.append((reader.line_num, fields))
    return rows


def _regularity(rows: _Rows) -> tuple[bool, int, int]:
    """Whether the commonest width has several fields, how many rows have it, and that width."""
    widths = Counter(len(fields) for _, fields in rows)
    count, width = max(((count, width) for width, count in widths.items()), default=(0, 0))
    return width > 1, count, width

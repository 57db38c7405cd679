"""Finds a CSV file's separator, and its header under any title, from its first lines."""

from __future__ import annotations

import csv
import itertools
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dask_ballast.store.errors import BallastError
from dask_ballast.workloads.inputs.textfiles import content_suffix, open_text

# A tie goes to the earlier, since commas are also common in text.
_SEPARATORS = "\t;|,"
_SAMPLE_LINES, _MAX_LINE_CHARACTERS = 200, 1_000_000
_NUMBER = re.compile(r"[+-]?\d[\d.,]*")


class Header(NamedTuple):
    separator: str
    line: int
    # As many as a row has fields; those without a name are empty.
    fields: tuple[str, ...]
    # Whether a space follows each separator.
    spaced: bool


class _Row(NamedTuple):
    # Its last line.
    line: int
    fields: list[str]

    @property
    def filled(self) -> list[int]:
        return [at for at, field in enumerate(self.fields) if field.strip()]

    @property
    def reach(self) -> int:
        return self.filled[-1] + 1


def find_header(path: Path) -> Header:
    with open_text(path) as file:
        lines = list(itertools.islice(iter(lambda: file.readline(_MAX_LINE_CHARACTERS), ""), _SAMPLE_LINES))
    if any("\0" in line for line in lines):
        raise BallastError(f"{path}: is neither UTF-8 text, .gz, .bz2, .xz nor named .parquet; save it as one of these")
    splits = {separator: _rows(lines, separator) for separator in _SEPARATORS}
    separator = max(splits, key=lambda separator: _regularity(splits[separator]))
    if content_suffix(path) == ".tsv" and _regularity(splits["\t"])[0]:
        separator = "\t"
    elif not _regularity(splits[separator])[0] and content_suffix(path) != ".tsv":
        separator = ","
    if not (rows := splits[separator]):
        raise BallastError(f"{path}: is empty; a table needs a header, and rows under it")
    width = _regularity(rows)[2]
    at = next(at for at in range(len(rows)) if not _is_title(rows[at], rows[at + 1 :], width))
    header, names = rows[at], [name.strip() for name in rows[at].fields]
    if at and _NUMBER.fullmatch(names[0]):
        raise BallastError(f"{path}, line {rows[at - 1].line}: is a title or a header with gaps; name every column")
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise BallastError(
            f"{path}, line {header.line}: two columns are called {repeated[0]!r}; give each its own name"
        )
    # The header and the rows may differ in separators at their ends. Any other difference is refused later, by row.
    if (body := _regularity(rows[at + 1 :])[2]) and max(row.reach for row in rows[at:]) <= min(body, len(names)):
        names = (names + [""] * body)[:body]
    spaced = header.reach > 1 and all(name.startswith(" ") for name in header.fields[1 : header.reach])
    return Header(separator, header.line, tuple(names), spaced)


def _is_title(row: _Row, below: list[_Row], width: int) -> bool:
    """A title reaches less far than the table. A header may too, where notes stand beside the table."""
    wider = next((other for other in below if len(other.fields) == width and other.reach > row.reach), None)
    if wider is None:
        return False
    if len(row.filled) == 1:
        return True
    if Counter(other.reach for other in below).most_common(1)[0][0] <= row.reach and wider is not below[0]:
        return False
    return not any(_NUMBER.fullmatch(field.strip()) for field in wider.fields) or below[0].line > row.line + 1


def _rows(lines: list[str], separator: str) -> list[_Row]:
    """Those that are not empty."""
    reader, rows = csv.reader(lines, delimiter=separator), []
    with suppress(csv.Error):  # an overlong field ends the sample
        for fields in reader:
            if any(map(str.strip, fields)):
                rows.append(_Row(reader.line_num, fields))
    return rows


def _regularity(rows: list[_Row]) -> tuple[bool, int, int]:
    """Whether the commonest width has several fields, how many rows have it, and that width."""
    widths = Counter(len(row.fields) for row in rows)
    count, width = max(((count, width) for width, count in widths.items()), default=(0, 0))
    return width > 1, count, width

"""Splits delimited text into fields: with Arrow where a block of lines is regular, otherwise line by line."""

from __future__ import annotations

import csv
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dask_ballast.store.errors import BallastError
from dask_ballast.store.units import counted
from dask_ballast.workloads.inputs.textfiles import MAX_LINE_CHARACTERS, Numbered, TextFile, numbered

MAX_COLUMNS = 10_000
# As a separator, any run of spaces and tabs.
WHITESPACE = " "
SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", WHITESPACE: "spaces"}
# The label of a totals row, in many languages.
TOTAL = (
    r"(?i)^((grand |sub[ -]?|sous-)?total(s|e|es|t)?( g[eé]n[eé]ral)?|(gesamt|zwischen)?summe|gesamt(ergebnis)?"
    r"|insgesamt|sum|summa|suma|soma|somme|totaal|razem|celkem|toplam|yhteensä|итого|всего|合計|合计|总计|합계) ?:?$"
)


class Row(NamedTuple):
    line: int
    last_line: int
    fields: list[str]


@dataclass
class RowBatch:
    """A batch of rows, as text."""

    file: TextFile
    lines: Any
    # How many fields each row has, not counting empty ones past the table's width.
    counts: Any
    raw: list[pa.Array]
    _cleaned: dict[int, pa.Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, at: int) -> pa.Array:
        """A column. An empty cell is null."""
        if at not in self._cleaned:
            self._cleaned[at] = cleaned(self.raw[at])
        return self._cleaned[at]

    def cells(self, row: int) -> list[str]:
        return [tidy(column[row].as_py() or "") for column in self.raw]

    def take(self, rows: Any) -> RowBatch:
        """The rows that a slice or a mask selects."""
        raw = [column[rows] if isinstance(rows, slice) else column.filter(rows) for column in self.raw]
        return RowBatch(self.file, self.lines[rows], self.counts[rows], raw)

    def require(self, good: Any, problem: str) -> None:
        """Refuse the first row that is not ``good``."""
        if len(bad := np.flatnonzero(~np.asarray(good))):
            shown = " ".join(self.cells(bad[0])).strip()
            raise BallastError(f"{self.file}, line {self.lines[bad[0]]}: {shown[:60]!r} {problem}")


@dataclass(frozen=True)
class Delimited:
    """A delimited file whose layout is known."""

    file: TextFile
    separator: str
    # The number of the first line of data.
    first_line: int
    # A name for each column; empty if it has none.
    names: tuple[str, ...]
    # A regular expression for the start of a comment line.
    comment: str = ""
    # Descriptions of the skipped lines above the data, for ``account``.
    left_out: tuple[str, ...] = ()
    # The first rows, as evidence of how numbers are written.
    sample: tuple[tuple[str, ...], ...] = field(default=(), compare=False, repr=False)
    # A regular expression for comments that could also be data. Such lines are refused.
    not_comment: str = ""
    # How many rows the last pass dropped, by reason.
    _dropped: dict[str, int] = field(default_factory=dict, compare=False, repr=False)

    def batches(self, essential: Sequence[int] = ()) -> Iterator[RowBatch]:
        """The rows, without empty ones, repeated headers, and totals that lack a cell in an ``essential`` column."""
        self._dropped.clear()
        blocks = ((number, self._prepared(number, block)) for number, block in self.file.blocks(self.first_line))
        for number, block in blocks:
            rows = self._by_arrow(number, block)
            rows = self._by_lines(number, block, blocks) if rows is None else rows
            rows = self._without(rows, [""] * len(self.names), "")
            if sum(map(bool, self.names)) > 1:
                rows = self._without(rows, self.names, "repeated header")
            if gaps := [np.asarray(rows[at].is_null()) for at in essential if rows[at].null_count]:
                labelled = pc.match_substring_regex(pc.coalesce(*(rows[at] for at in range(len(rows.raw)))), TOTAL)
                rows = self._drop(rows, np.any(gaps, axis=0) & np.asarray(labelled.fill_null(False)), "total")
            if len(rows):
                yield rows

    def require_width(self, rows: RowBatch, least: int) -> None:
        width = len(self.names)
        if len(bad := np.flatnonzero((rows.counts < least) | (rows.counts > width))):
            line, shown = rows.lines[bad[0]], self.separator.join(rows.cells(bad[0])).rstrip(self.separator)
            skip = self.file.reading.remedy(f"{{0}}skip_rows = [{line}] or {{0}}skip_footer", "remove it")
            raise BallastError(
                f"{self.file}, line {line}: has {counted(rows.counts[bad[0]], 'field')}, and the header has {width}; "
                f"correct or quote {shown!r:.60}, or {skip}"
            )

    def account(self, found: str, *left_out: str) -> str:
        """A line for the user on how the file was read."""
        dropped = [counted(number, what) for what, number in self._dropped.items() if what]
        return self.file.account(f"{found}; {SEPARATORS[self.separator]}", *self.left_out, *dropped, *left_out)

    def _prepared(self, number: int, block: str) -> str:
        if self.comment and ("#" in block or "%" in block):
            if self.not_comment and (found := re.search(self.not_comment, block)):
                raise comment_or_data(self.file, number + block.count("\n", 0, found.start()), found[0])
            if comments := len(re.findall(f"(?m){self.comment}", block)):
                self._dropped["comment"] = self._dropped.get("comment", 0) + comments
        return prepared(block, self.separator, self.comment)

    def _without(self, rows: RowBatch, cells: Sequence[str], what: str) -> RowBatch:
        same = rows.counts <= len(cells)
        for at, cell in enumerate(cells):
            same &= np.asarray(pc.equal(rows[at], cell).fill_null(False) if cell else rows[at].is_null())
            if not same.any():
                break
        return self._drop(rows, same, what)

    def _drop(self, rows: RowBatch, unwanted: Any, what: str) -> RowBatch:
        if not unwanted.any():
            return rows
        self._dropped[what] = self._dropped.get(what, 0) + int(unwanted.sum())
        return rows.take(~unwanted)

    def _by_arrow(self, number: int, block: str) -> RowBatch | None:
        data, places = block.encode(), list(map(str, range(len(self.names))))
        # Arrow would take all that follows a stray quote for one field.
        if (quoted := '"' in block) and not _is_well_quoted(data, self.separator):
            return None
        try:
            table = pa.csv.read_csv(
                pa.py_buffer(data),
                pa.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=places),
                pa.csv.ParseOptions(delimiter=self.separator, newlines_in_values=quoted, ignore_empty_lines=False),
                pa.csv.ConvertOptions(
                    column_types=dict.fromkeys(places, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid:
            return None
        raw = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
        lines = np.arange(number, number + len(table))
        if quoted and len(table) < block.count("\n"):
            breaks = np.sum([pc.count_substring(column, "\n").fill_null(0) for column in raw], axis=0)
            lines += breaks.cumsum() - breaks
        return RowBatch(self.file, lines, np.full(len(table), len(places)), raw)

    def _by_lines(self, number: int, block: str, later: Iterator[Numbered]) -> RowBatch:
        width, rows = len(self.names), list(split(list(numbered(number, block)), self.separator, self.file, later))
        counts = [
            len(row.fields) if "".join(row.fields[width:]).strip() else min(width, len(row.fields)) for row in rows
        ]
        raw = [
            pa.array([row.fields[at] or None if at < len(row.fields) else None for row in rows], pa.string())
            for at in range(width)
        ]
        return RowBatch(self.file, np.array([row.line for row in rows], int), np.array(counts, int), raw)


def comment_or_data(file: TextFile, line: int, text: str) -> BallastError:
    remedy = 'set ids = "text" to read it, or ids = "integer" to leave it out'
    return BallastError(f"{file}, line {line}: {text!r:.60} is a comment or an edge; {remedy}")


def prepared(block: str, separator: str, comment: str) -> str:
    """Blank the comment lines and, if whitespace is the separator, collapse it to single spaces."""
    if comment and ("#" in block or "%" in block):
        block = re.sub(f"(?m){comment}.*", "", block)
    if separator == WHITESPACE:
        block = block.replace("\t", " ")
        while "  " in block:
            block = block.replace("  ", " ")
        block = block.replace("\n ", "\n").replace(" \n", "\n").removeprefix(" ")
    return block


def split(
    lines: list[Numbered], separator: str, strict: TextFile | None = None, later: Iterator[Numbered] | None = None
) -> Iterator[Row]:
    """Parse lines into rows. A quoted field may continue into the ``later`` blocks.

    An unclosed quote is literal text, unless ``strict`` gives the file to name in an error.
    """
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    # Spaces between a closing quote and its separator.
    padding = re.compile(rf'((?:^|[{separator}]) *"(?:[^"]|"")*") +(?=[{separator}]|$)')
    at, width = 0, 2

    def lines_from(start: int) -> Iterator[str]:
        length = 0
        for index in count(start):
            if length > MAX_LINE_CHARACTERS:
                return
            if index == len(lines):
                if not (block := next(later or iter(()), None)):
                    return
                lines.extend(numbered(*block))
            # A line takes more memory than its characters, so very short ones count for more.
            length += max(len(lines[index][1]), 100)
            yield lines[index][1] + "\n"

    def parsed(texts: Any) -> tuple[list[str], int] | None:
        reader = csv.reader(texts, delimiter=separator, skipinitialspace=separator != "\t", strict=True)
        try:
            return next(reader), reader.line_num
        except csv.Error:
            return None

    while at < len(lines):
        number, line = lines[at]
        fields, used = line.split(separator, MAX_COLUMNS), 1
        if '"' in line:
            found = parsed([line]) or parsed([padding.sub(r"\1", line)])
            # TSV is often written without quoting, so an unclosed quote is literal if this line and the next are full
            # rows.
            literal = separator == "\t" and all(text.count("\t") >= width - 1 for _, text in lines[at : at + 2])
            found = found or (None if literal else parsed(lines_from(at)))
            if found:
                fields, used = found
            elif not literal and strict and any(cell.count('"') % 2 for cell in fields if cell.strip()[:1] == '"'):
                problem = 'a quote is not closed at the end of its field; inside quotes, write " as ""'
                raise BallastError(f"{strict}, line {number}: {problem}")
            else:
                fields = [re.sub(r'^ *"([^"]*)" *$', r"\1", cell) for cell in fields]
        at, width = at + used, max(2, len(fields)) if line else width
        yield Row(number, number + used - 1, fields[: MAX_COLUMNS + 1])


def tidy(text: str) -> str:
    """Strip and normalise text, so that texts that look alike are equal. macOS stores accents decomposed."""
    return (text if text.isascii() else unicodedata.normalize("NFC", text).replace("\xa0", " ")).strip()


def cleaned(text: pa.Array) -> pa.Array:
    """``tidy`` for an Arrow array. Empty results become null."""
    characters = np.frombuffer(text.buffers()[2] or b"", np.uint8)
    if characters.max(initial=0) > 127:
        whole = characters.tobytes().decode(errors="ignore")
        if "\xa0" in whole or not unicodedata.is_normalized("NFC", whole):
            encoded = text.dictionary_encode()
            text = pa.array(map(tidy, encoded.dictionary.to_pylist()), pa.string()).take(encoded.indices)
    elif characters.min(initial=127) > ord(" "):
        return text
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(empty, None, text) if (empty := pc.equal(text, "")).true_count else text


def _is_well_quoted(data: bytes, separator: str) -> bool:
    cell = rf'("([^"]|"")*"| *([^" {separator}\n][^{separator}\n]*)?)' if separator != " " else r'("[^"]*"|[^" \n]*)'
    matched = pc.match_substring_regex(pa.scalar(data), rf"\A({cell}[{separator}\n])*\z").as_py()
    # If a quoted TSV field seems to span lines, leave the decision to ``split``.
    spanning = separator == "\t" and re.search(rb'(?:^|[\t\n])"(?:[^"\n]|"")*+\n', data)
    return matched and not spanning

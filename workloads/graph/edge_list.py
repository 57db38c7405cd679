"""Edge lists in text: SNAP, KONECT, CSV and TSV. Arrow parses them, a block of lines at a time."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dask_ballast.store.errors import BallastError
from dask_ballast.workloads.graph.dialect import BLANK, WHITESPACE, Dialect, doubt_of_weights
from dask_ballast.workloads.graph.source import EdgeBatch, Ids, IdsTooLarge, Source
from dask_ballast.workloads.inputs.textfiles import UNDECODED, open_text
from dask_ballast.workloads.supersteps.compiled import Array

_BLOCK_CHARACTERS = 2**21


@dataclass
class Lines:
    """Lines that hold data, with their numbers in the file."""

    path: Path
    numbers: Array
    text: Any

    def require(self, good: Any, problem: str) -> None:
        """Refuse the first line that is not ``good``."""
        if len(bad := np.flatnonzero(~np.asarray(good))):
            line = self.text[bad[0]].as_py()
            raise BallastError(f"{self.path}, line {self.numbers[bad[0]]}: {line[:60]!r} {problem}")

    def ids(self, column: Any, text_ids: bool) -> Ids:
        if text_ids:
            self.require(pc.not_equal(column, ""), "lacks an id; fill it in or remove the line")
            self.require(pc.invert(pc.match_substring(column, UNDECODED)), "is not UTF-8; save the file as UTF-8")
            return column
        if not pc.all(pc.ascii_is_decimal(column)).as_py():
            problem = 'has an id that is not an integer; correct it, or set ids = "text"'
            self.require(pc.match_substring_regex(column, r"^[+-]?\d+(\.0+)?$"), problem)
            column = pc.replace_substring_regex(column, r"^\+|\.0+$", "")
        try:
            return pc.cast(column, pa.int64()).to_numpy()
        except pa.ArrowInvalid:
            raise IdsTooLarge from None

    def weights(self, column: Any) -> Array:
        column = pc.replace_substring(column, ",", ".")
        number = pc.match_substring_regex(column, r"^\+?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$")
        self.require(number, "has a weight that is not a number of zero or more; correct it, or name the `columns`")
        return np.asarray(pc.cast(column, pa.float64()))


def data_lines(path: Path, comment: str, first_line: int = 1) -> Iterator[Lines]:
    number = 1
    with open_text(path) as file:
        while block := file.read(_BLOCK_CHARACTERS) + file.readline(_BLOCK_CHARACTERS * 64):
            text = pc.split_pattern(pa.array([block.removesuffix("\n")]), "\n").flatten()
            numbers = np.arange(number, number + len(text))
            number += len(text)
            keep = ~np.asarray(pc.match_substring_regex(text, f"{BLANK}|{comment}")) & (numbers >= first_line)
            if keep.any():
                yield Lines(path, numbers[keep], text.filter(keep))


class EdgeList(Source):
    def __init__(self, path: Path, dialect: Dialect) -> None:
        self._path = path
        self._dialect = dialect
        self.symmetric = dialect.symmetric
        self.text_ids = dialect.text_ids
        self.doubt = doubt_of_weights(dialect.names, dialect.columns)

    def __str__(self) -> str:
        return str(self._path)

    def batches(self, weighted: bool) -> Iterator[EdgeBatch]:
        return (batch for _, batch in self._parsed(weighted))

    def _parsed(self, weighted: bool) -> Iterator[tuple[Lines, EdgeBatch]]:
        dialect = self._dialect
        positions = dialect.columns if weighted else dialect.columns[:2]
        for lines in data_lines(self._path, dialect.comment, dialect.first_line):
            sources, targets, *weights = self._columns(lines, positions)
            ends = (lines.ids(sources, self.text_ids), lines.ids(targets, self.text_ids))
            yield lines, EdgeBatch(*ends, lines.weights(weights[0]) if weights else None)

    def _columns(self, lines: Lines, positions: tuple[int, ...]) -> list[Any]:
        separator, width = self._dialect.separator, self._dialect.fields
        spaced = separator == WHITESPACE
        text = pc.ascii_trim_whitespace(lines.text) if spaced else lines.text
        quoted = pc.any(pc.match_substring(text, '"')).as_py()
        if quoted:
            # Marks the separators outside quotes, so that one split serves quoted fields too.
            gap = r"\s+" if spaced else re.escape(separator)
            plain = r"[^\s]*" if spaced else f"[^{re.escape(separator)}]*"
            marked = pc.replace_substring_regex(
                pc.binary_join_element_wise(text, separator, ""),
                f'( *"(?:[^"]|"")*" *?|{plain}){gap}',
                "\\1\0",
            )
            fields = pc.split_pattern(pc.utf8_slice_codeunits(marked, 0, -1), "\0")
        else:
            fields = pc.ascii_split_whitespace(text) if spaced else pc.split_pattern(text, separator)
        counts = np.asarray(pc.list_value_length(fields))
        lines.require(counts > max(positions), f"has too few fields; each line needs {max(positions) + 1}")
        if spaced:
            remedy = 'correct it, or set format = "adjacency" for lists of neighbours'
            lines.require(counts == width, f"does not have {width} fields as the other lines do; {remedy}")
        elif counts.max() > width:
            filled = np.asarray(pc.count_substring(pc.ascii_rtrim(text, separator + " "), separator)) < width
            lines.require(
                (counts <= width) | filled, f"has more than {width} fields; quote ids that hold {separator!r}"
            )
        columns = [pc.ascii_trim_whitespace(pc.list_element(fields, at)) for at in positions]
        if quoted:
            columns = [pc.replace_substring_regex(column, r'^"\s*(.*?)\s*"$', r"\1") for column in columns]
            columns = [pc.replace_substring(column, '""', '"') for column in columns]
        return columns

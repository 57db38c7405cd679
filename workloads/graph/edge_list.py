"""Edge lists in text: SNAP, KONECT, CSV and TSV."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dask_ballast.store.units import counted
from dask_ballast.workloads.graph.dialect import Dialect, weights_warning
from dask_ballast.workloads.graph.source import EdgeBatch, Ids, IdsTooLarge, Source
from dask_ballast.workloads.inputs.delimited import WHITESPACE, Delimited, RowBatch
from dask_ballast.workloads.inputs.values import FLOAT, Column, present
from dask_ballast.workloads.supersteps.compiled import Array


def ids_of(table: Delimited, rows: RowBatch, at: int, text_ids: bool) -> Ids:
    """The ids in column ``at``. Raises ``IdsTooLarge`` if an integer id does not fit 64 bits."""
    column = rows[at]
    if column.null_count:
        rows.require(column.is_valid(), "lacks an id; fill it in, or leave the line out with skip_rows or skip_footer")
    if text_ids:
        return column
    if pc.ascii_is_decimal(column).false_count:
        problem = 'has an id that is not an integer; correct it, or set ids = "text"'
        if not pc.match_substring_regex(column, r"^[+-]?\d+(\.(00?|0{4,}))?$").false_count:
            column = pc.replace_substring_regex(column, r"^\+|\.0+$", "")
        else:
            # A spreadsheet's 1E+05 has lost digits, and so has a float past 2^53.
            rows.require(pc.invert(pc.match_substring_regex(column, "[a-zA-Z]")), problem)
            numbers = _numbers(table, rows, at, problem)
            rows.require((numbers % 1 == 0) & ((numbers.dtype != float) | (abs(numbers) < 2**53)), problem)
            return numbers.astype(np.int64)
    try:
        return pc.cast(column, pa.int64()).to_numpy()
    except pa.ArrowInvalid:
        raise IdsTooLarge from None


def _numbers(table: Delimited, rows: RowBatch, at: int, problem: str) -> Array:
    column = Column(table, at, codes=False)
    column.see(rows[at][:100], rows.lines)
    if column.proven == {"."} and (plain := FLOAT.read(rows[at])) is not None:  # the usual case, in one pass
        return np.asarray(plain)
    column.see(rows[at], rows.lines)
    spelling = column.spelling()
    rows.require((rows.lines != column.odd[1]) & bool(spelling.decimal or column.odd[1]), problem)
    numbers: Any = spelling.read(present(rows[at]))
    rows.require(numbers.is_valid(), problem)
    return np.asarray(numbers)


class EdgeList(Source):
    def __init__(self, dialect: Dialect) -> None:
        self._table, self._columns, self.text_ids, self.symmetric, self._ids_given = dialect
        self.doubt = weights_warning(self._table.names, self._columns)

    def __str__(self) -> str:
        return str(self._table.file)

    def batches(self, weighted: bool) -> Iterator[EdgeBatch]:
        return (batch for _, batch in self._parsed(weighted))

    def _parsed(self, weighted: bool) -> Iterator[tuple[RowBatch, EdgeBatch]]:
        table, count = self._table, 0
        positions, width = self._columns if weighted else self._columns[:2], len(table.names)
        for rows in table.batches(essential=positions[:2]):
            remedy = f"each line needs {max(positions) + 1}, unless skip_rows or skip_footer leaves it out"
            rows.require(rows.counts > max(positions), f"has too few fields; {remedy}")
            if table.separator == WHITESPACE:
                remedy = 'correct it, or set format = "adjacency" for lists of neighbours'
                rows.require(rows.counts == width, f"does not have {width} fields as the other lines do; {remedy}")
            rows.require(rows.counts <= width, f"has more than {width} fields; quote ids that hold {table.separator!r}")
            for at in () if self.text_ids or self._ids_given else positions[:2]:
                if pc.starts_with(rows[at], "0").true_count:
                    padded = pc.match_substring_regex(rows[at], r"^0\d").fill_null(False)
                    rows.require(
                        pc.invert(padded), 'has a leading zero, unlike the first lines; set ids = "text" or "integer"'
                    )
            sources, targets = (ids_of(table, rows, at, self.text_ids) for at in positions[:2])
            yield rows, EdgeBatch(sources, targets, self._weights(rows, positions[2]) if positions[2:] else None)
            count += len(rows)
        kinds = ["text" if self.text_ids else "integer"] * 2 + ["weight"]
        named = (
            f"{table.names[at] or f'column {at + 1}'} ({kind})" for at, kind in zip(positions, kinds, strict=False)
        )
        self.account = table.account(f"{counted(count, 'edge')} of {', '.join(named)}")

    def _weights(self, rows: RowBatch, at: int) -> Array:
        problem = "has a weight that is not a number of zero or more; correct it, or name the `columns`"
        weights = _numbers(self._table, rows, at, problem).astype(np.float64)
        rows.require((weights >= 0) & np.isfinite(weights), problem)
        return weights

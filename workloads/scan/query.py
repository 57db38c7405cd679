"""A scan's query: filters and partially aggregates each piece of a table, then merges the partial results."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import acero

from dask_ballast.workloads.scan import dense

# A fragment that was spilled or sent may come back unaligned. By default Arrow then prints a warning for each buffer.
os.environ.setdefault("ACERO_ALIGNMENT_HANDLING", "reallocate")

# The column that numbers the table's rows, and the name that stands for all rows in a count.
ROW, ALL = "\x1frow", "*"
# The partial aggregates that each aggregate function needs.
PARTS = {"count": ("count",), "sum": ("sum",), "min": ("min",), "max": ("max",), "mean": ("sum", "count")}
# If a filter keeps less than this share of the rows, copying them is faster than masking the others.
_SPARSE_SHARE = 0.25
OnSeconds = Callable[[float], object]


def _ignore(seconds: float) -> None:
    pass


@dataclass(frozen=True)
class Query:
    condition: pc.Expression | None
    # The columns of a selection, or the keys of the groups.
    columns: tuple[str, ...]
    # Pairs of a column and a function, or None for a selection.
    aggregates: tuple[tuple[str, str], ...] | None
    # The answer's columns, spelt as the user did.
    labels: tuple[str, ...]
    # The columns that are only grouped by, which a fragment may hold as codes.
    coded: tuple[str, ...] = ()

    def of_piece(self, piece: pa.Table, on_gil: OnSeconds = _ignore) -> pa.Table:
        """``on_gil`` is told the CPU time of NumPy's scatters, which hold the GIL. Arrow's kernels do not."""
        chosen = None
        if self.condition is not None:
            projection = acero.Declaration("project", acero.ProjectNodeOptions([self.condition]))
            chosen = _run(piece, projection)[0].combine_chunks().fill_null(False)
        if self.aggregates is None:
            return _filtered(piece.select([*self.columns, ROW]), chosen)
        piece = piece.select(list({*self.columns, *(ROW if name == ALL else name for name, _ in self.aggregates)}))
        if chosen is not None and chosen.true_count < _SPARSE_SHARE * len(piece):
            piece, chosen = _filtered(piece, chosen), None
        groups, parts = [piece[name] for name in self.columns], []
        for name, function in self.aggregates:
            values = piece[ROW if name == ALL else name]
            values = values.cast(pa.float64(), safe=False) if function == "mean" else values
            parts += [(values, part) for part in PARTS[function]]
        return _aggregated(groups, parts, chosen, on_gil)

    def merged(self, parts: list[pa.Table]) -> pa.Table:
        whole = pa.concat_tables(parts)
        if self.aggregates is None:
            return whole
        merges = ["sum" if part == "count" else part for _, function in self.aggregates for part in PARTS[function]]
        parted = list(zip(whole.columns[len(self.columns) :], merges, strict=True))
        whole = _aggregated(whole.columns[: len(self.columns)], parted, None)
        totals = iter(whole.columns[len(self.columns) :])
        values = [
            pc.divide(next(totals), next(totals)) if function == "mean" else next(totals)
            for _, function in self.aggregates
        ]
        return pa.table([*whole.columns[: len(self.columns)], *values], self.labels)

    def in_order(self, answer: pa.Table) -> pa.Table:
        """Sort selected rows into table order, and groups by their keys."""
        keys = [ROW] if self.aggregates is None else self.labels[: len(self.columns)]
        return answer.sort_by([(pc.field(key), "ascending") for key in keys]) if keys else answer


def _aggregated(
    groups: list[pa.ChunkedArray],
    parts: list[tuple[pa.ChunkedArray, str]],
    chosen: pa.Array | None,
    on_gil: OnSeconds = _ignore,
) -> pa.Table:
    """The keys, then the parts. Columns go by position, since pyarrow reads a dot in a name as a path."""
    places, began = list(map(str, range(len(groups) + len(parts)))), time.thread_time()
    if (groups or chosen is not None) and (columns := dense.aggregated(groups, parts, chosen)):
        on_gil(time.thread_time() - began)
        return pa.table(columns, places)
    table = _filtered(pa.table([*groups, *(values for values, _ in parts)], places), chosen)
    wanted = [(place, part) for place, (_, part) in zip(places[len(groups) :], parts, strict=True)]
    columns = table.group_by(places[: len(groups)], use_threads=False).aggregate(wanted).columns
    plain = [
        column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column for column in columns
    ]
    return pa.table(plain, places)


def _filtered(table: pa.Table, chosen: pa.Array | None) -> pa.Table:
    return table if chosen is None else table.filter(chosen)


def _run(piece: pa.Table, node: acero.Declaration) -> pa.Table:
    source = acero.Declaration("table_source", acero.TableSourceNodeOptions(piece))
    # Dask provides the parallelism, so Arrow uses no threads of its own.
    return acero.Declaration.from_sequence([source, node]).to_table(use_threads=False)

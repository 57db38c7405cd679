"""What is computed of each piece of a table, and how the pieces' answers are merged."""

from __future__ import annotations

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import acero

# The column that numbers the table's rows, and the name that stands for all rows in a count.
ROW, ALL = "\x1frow", "*"
# The partial aggregates that each one is made of.
PARTS = {"count": ("count",), "sum": ("sum",), "min": ("min",), "max": ("max",), "mean": ("sum", "count")}


@dataclass(frozen=True)
class Query:
    condition: pc.Expression | None
    # The columns of a selection, or the keys of the groups.
    columns: tuple[str, ...]
    # Pairs of a column and a function, or None for a selection.
    aggregates: tuple[tuple[str, str], ...] | None
    # The answer's columns, spelt as the user did.
    labels: tuple[str, ...]

    def of_piece(self, piece: pa.Table) -> pa.Table:
        nodes = [acero.Declaration("table_source", acero.TableSourceNodeOptions(piece))]
        if self.condition is not None:
            nodes.append(acero.Declaration("filter", acero.FilterNodeOptions(self.condition)))
        kept = {name: pc.field(name) for name in self.columns}
        if self.aggregates is None:
            nodes.append(_projection(kept | {ROW: pc.field(ROW)}))
        else:
            partials, prefix = [], "hash_" * bool(self.columns)
            for at, (column, function) in enumerate(self.aggregates):
                values = pc.field(ROW if column == ALL else column)
                kept[f"\x1f{at}"] = values.cast(pa.float64(), safe=False) if function == "mean" else values
                partials += [(f"\x1f{at}", prefix + part, None, f"\x1f{at}{part}") for part in PARTS[function]]
            options = acero.AggregateNodeOptions(partials, keys=list(map(pc.field, self.columns)))
            nodes += [_projection(kept), acero.Declaration("aggregate", options)]
        # Dask gives the worker its threads.
        return acero.Declaration.from_sequence(nodes).to_table(use_threads=False)

    def merged(self, parts: list[pa.Table]) -> pa.Table:
        whole = pa.concat_tables(parts)
        if self.aggregates is None:
            return whole
        partials = [(f"\x1f{at}{part}", part) for at, (_, name) in enumerate(self.aggregates) for part in PARTS[name]]
        merges = [(name, "sum" if part == "count" else part) for name, part in partials]
        whole = grouped(whole, self.columns, merges)
        totals = iter(whole.columns[len(self.columns) :])
        values = [
            pc.divide(next(totals), next(totals)) if function == "mean" else next(totals)
            for _, function in self.aggregates
        ]
        return pa.table([*whole.columns[: len(self.columns)], *values], self.labels)

    def in_order(self, answer: pa.Table) -> pa.Table:
        """Rows as the table has them, and groups by their keys."""
        keys = [ROW] if self.aggregates is None else self.labels[: len(self.columns)]
        return answer.sort_by([(pc.field(key), "ascending") for key in keys]) if keys else answer


def grouped(table: pa.Table, keys: tuple[str, ...], aggregates: list[tuple[str, str]]) -> pa.Table:
    """The keys, then the aggregates. Columns go by position, since pyarrow reads a dot in a name as a path."""
    columns = [table[name] for name in (*keys, *(name for name, _ in aggregates))]
    places = list(map(str, range(len(columns))))
    wanted = [(place, function) for place, (_, function) in zip(places[len(keys) :], aggregates, strict=True)]
    return pa.table(columns, places).group_by(places[: len(keys)], use_threads=False).aggregate(wanted)


def _projection(columns: dict[str, pc.Expression]) -> acero.Declaration:
    return acero.Declaration("project", acero.ProjectNodeOptions(list(columns.values()), list(columns)))

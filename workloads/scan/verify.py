"""The verifier: computes a scan's answer in one pass, without fragments or partial aggregates, and compares."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dask_ballast.store.errors import BallastError
from dask_ballast.workloads.scan.audit import audit
from dask_ballast.workloads.scan.delimited import TextTable
from dask_ballast.workloads.scan.query import ALL, ROW, Query
from dask_ballast.workloads.scan.settings import MAX_ROWS
from dask_ballast.workloads.scan.tables import Table
from dask_ballast.workloads.scan.tasks import numbered

MAX_ANSWER_ROWS = 100_000_000


def expected_answer(table: Table, schema: pa.Schema, query: Query) -> pa.Table:
    """The reference answer. For a selection it has only the row numbers."""
    aggregates = [(ROW if column == ALL else column, function) for column, function in query.aggregates or ()]
    needed = [ROW] if query.aggregates is None else list({*query.columns, *(name for name, _ in aggregates)})
    chosen, rows = [], 0
    for batch in numbered(table, schema):
        if (rows := rows + len(batch)) > MAX_ROWS:
            raise BallastError(f"table: has over {MAX_ROWS:,} rows; split it")
        if isinstance(table, TextTable) and rows == len(batch) > 0:
            audit(table.text, batch.select(schema.names))
        part = pa.table(batch)
        chosen.append((part if query.condition is None else part.filter(query.condition)).select(needed))
        if query.aggregates is None and sum(map(len, chosen)) > MAX_ANSWER_ROWS:
            raise BallastError(f"the answer has over {MAX_ANSWER_ROWS:,} rows; narrow where, or aggregate")
    whole = pa.concat_tables(chosen)
    if query.aggregates is not None:
        for at, (name, function) in enumerate(aggregates):
            if function == "sum" and pa.types.is_integer(whole[name].type):
                _require_no_overflow(whole, query.columns, name)
            if function == "mean":  # pyarrow would round the mean of decimals
                whole = whole.append_column(f"\x1f{at}", whole[name].cast(pa.float64(), safe=False))
                aggregates[at] = (f"\x1f{at}", function)
        whole = grouped(whole, query.columns, aggregates).rename_columns(query.labels)
    return query.in_order(whole)


def grouped(table: pa.Table, keys: tuple[str, ...], aggregates: list[tuple[str, str]]) -> pa.Table:
    """The keys, then the aggregates. Columns go by position, since pyarrow reads a dot in a name as a path."""
    columns = [table[name] for name in (*keys, *(name for name, _ in aggregates))]
    places = list(map(str, range(len(columns))))
    wanted = [(place, function) for place, (_, function) in zip(places[len(keys) :], aggregates, strict=True)]
    return pa.table(columns, places).group_by(places[: len(keys)], use_threads=False).aggregate(wanted)


def _require_no_overflow(table: pa.Table, keys: tuple[str, ...], name: str) -> None:
    """Arrow lets a sum of integers wrap round."""
    if table[name].type.bit_width == 64:
        rough = pa.table({key: table[key] for key in keys} | {ROW: table[name].cast(pa.float64(), safe=False)})
        sums = grouped(rough, keys, [(ROW, "sum")]).columns[-1]
        if (pc.max(pc.abs(sums)).as_py() or 0) >= 2 ** (63 + pa.types.is_unsigned_integer(table[name].type)):
            raise BallastError(f"aggregate: the sum of column {name!r} exceeds 64 bits; take its mean and count")


def difference(found: pa.Table, expected: pa.Table) -> str | None:
    if len(found) != len(expected):
        return f"the answer has {len(found):,} rows, and the verifier's has {len(expected):,}"
    for name in expected.column_names:
        ours, theirs = found[name], expected[name]
        if pa.types.is_floating(theirs.type):
            ours, theirs = ours.to_numpy(), theirs.to_numpy()
            # Sums depend on their order, and by more where they cancel.
            slack = 1e-9 * np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
            same = bool(np.allclose(ours, theirs, rtol=1e-7, atol=slack, equal_nan=True))
        else:
            same = ours.equals(theirs)
        if not same:
            return f"{'the chosen rows differ' if name == ROW else f'column {name} differs'} from the verifier's"
    return None

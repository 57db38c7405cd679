"""Checks a scan's settings against its table, and makes the query."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import pyarrow as pa

from dask_ballast.store.errors import BallastError, unknown
from dask_ballast.workloads.inputs import layout
from dask_ballast.workloads.inputs.locating import files_in
from dask_ballast.workloads.inputs.reading import PLAIN, ReadOptions
from dask_ballast.workloads.inputs.textfiles import TextFile, content_suffix, require_file
from dask_ballast.workloads.scan import conditions
from dask_ballast.workloads.scan.delimited import TextTable
from dask_ballast.workloads.scan.fragmenting import Extent
from dask_ballast.workloads.scan.query import ALL, PARTS, ROW, Query
from dask_ballast.workloads.scan.settings import GeneratedTable, ScanSettings
from dask_ballast.workloads.scan.tables import ParquetTable, SyntheticTable, Table


def open_table(given: Path | GeneratedTable, seed: int, reading: ReadOptions = PLAIN) -> Table:
    if isinstance(given, GeneratedTable):
        return SyntheticTable(given.rows, given.skew, seed)
    if not given.is_dir():
        require_file(given)
    elif any(content_suffix(file) in (".csv", ".tsv") for file in files_in(given)[:1]):
        raise BallastError(f"{given}: a folder must hold Parquet files; name one CSV file, or convert them")
    if given.is_dir() or given.suffix.lower() in (".parquet", ".pq"):
        return ParquetTable(given)
    return TextTable(layout.open_table(TextFile(given, reading)))


def plan(settings: ScanSettings, table: Table, stamp: object) -> tuple[Query, pa.Schema, pa.Field | None]:
    """The query, the columns that it reads, and the one to fragment by. ``stamp`` changes when the table does."""
    for pair in settings.aggregate:
        if len(pair) != 2:
            raise BallastError(f'aggregate: cannot read {pair!r:.60}; write it like ["distance", "mean"]')
        if pair[1] not in PARTS or (pair[0] == ALL and pair[1] != "count"):
            raise BallastError(f"aggregate: {unknown('function', pair[1], ['count'] if pair[0] == ALL else PARTS)}")
    grouping = bool(settings.group_by or settings.aggregate)
    if grouping and (stray := set(settings.select or ()) - set(settings.group_by)):
        raise BallastError(f"select: {min(stray)!r} is not in group_by; add it there, or aggregate it")
    if not (names := table.names):
        raise BallastError(f"{settings.table}: has no columns; name a table")
    shown = list(dict.fromkeys(settings.group_by if grouping else settings.select or names))
    terms = conditions.alternatives(settings.where)
    asked = {
        "group_by" if grouping else "select": shown,
        "where": [term[0] for conjunction in terms for term in conjunction],
        "aggregate": [column for column, _ in settings.aggregate if column != ALL],
        "fragment_by": [settings.fragment_by] if settings.fragment_by else [],
    }
    actual = {name: _find(name, names, key) for key, wanted in asked.items() for name in wanted}
    # A count of all rows needs some column to count them by.
    schema = _schema(table, tuple(dict.fromkeys(actual.values())) or tuple(names[:1]), stamp)
    fields = {name: schema.field(column) for name, column in actual.items()}
    for key, wanted in asked.items():
        if key != "select" and (nested := [name for name in wanted if pa.types.is_nested(fields[name].type)]):
            raise BallastError(f"{key}: column {nested[0]!r} holds {fields[nested[0]].type}; choose a plain column")
    pairs = list(dict.fromkeys((column, function) for column, function in settings.aggregate))
    for column, function in pairs:
        if function != "count" and (doubt := conditions.note(fields[column], "doubt")):
            raise BallastError(doubt)
        if "sum" in PARTS[function] and not _is_number(kind := fields[column].type):
            raise BallastError(f"aggregate: column {column!r} holds {kind}, which has no {function}; choose another")
    labels = (*shown, *("count" if column == ALL else f"{column}_{function}" for column, function in pairs))
    if len(set(labels)) < len(labels) or len({actual[name] for name in shown}) < len(shown):
        raise BallastError(f"the answer's columns {', '.join(labels)} repeat one; leave it out")
    aggregates = tuple((actual.get(column, ALL), function) for column, function in pairs) if grouping else None
    columns, computed = (
        tuple(actual[name] for name in shown),
        {actual[name] for name in asked["where"] + asked["aggregate"]},
    )
    coded = tuple(name for name in columns if grouping and name not in computed)
    query = Query(conditions.expression(terms, fields), columns, aggregates, labels, coded)
    key_field = fields.get(settings.fragment_by or "")
    _dry_run(query, schema, key_field)
    return query, schema, key_field


def _dry_run(query: Query, schema: pa.Schema, key: pa.Field | None) -> None:
    """Run the query on a row of nulls, to fail early where Arrow lacks a kernel, as for a duration's grouped max."""
    piece = pa.table([pa.nulls(1, kind) for kind in (*schema.types, pa.uint32())], [*schema.names, ROW])
    try:
        query.in_order(query.merged([query.of_piece(piece)]))
        Extent.of(piece[key.name].chunks if key else ())
    except pa.ArrowException as error:
        columns = ", ".join(f"{field.name!r} ({field.type})" for field in schema)
        raise BallastError(f"pyarrow cannot do this with {columns:.200}: {error!s:.120}; use other columns") from None


@lru_cache(maxsize=16)
def _schema(table: Table, columns: tuple[str, ...], stamp: object) -> pa.Schema:
    return table.schema(columns)


def _find(name: str, names: Sequence[str], key: str) -> str:
    if name in names:
        return name
    alike = [known for known in names if known.casefold() == name.strip().casefold()]
    if len(alike) != 1:
        raise BallastError(f"{key}: {unknown('column', name, names):.400}")
    return alike[0]


def _is_number(kind: pa.DataType) -> bool:
    types = pa.types
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind) or types.is_boolean(kind))

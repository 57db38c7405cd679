"""Runs in the files that other tools read."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from dask_ballast.store.errors import BallastError, unknown

if TYPE_CHECKING:
    from dask_ballast.analysis.runs import Store

_TABLES = (
    "workers", "samples", "tasks", "transfers", "hosts", "events", "steps", "result", "queries", "phases", "supersteps",
)  # fmt: skip
_EXCEL_ROWS = 1_048_575


def export(store: Store, runs: pd.DataFrame, file_format: str, output: Path) -> None:
    if file_format not in _WRITERS:
        raise BallastError(unknown("format", file_format, _WRITERS))
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        _WRITERS[file_format](store, runs, output)
    except OSError as error:
        raise BallastError(f"{output}: cannot be written ({error.strerror or error}); choose another path") from None


def _tables(store: Store, runs: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The runs, then each table that has rows, over all the runs."""
    tables = {"runs": runs.reset_index(drop=True)}
    opened = [store.run(run_id) for run_id in runs["run_id"]]
    for name in _TABLES:
        if parts := {run.run_id: table for run in opened if len(table := getattr(run, name))}:
            joined = pd.concat(parts, names=["source_run"]).reset_index(0).reset_index(drop=True)
            tables[name] = joined if "run_id" in joined else joined.rename(columns={"source_run": "run_id"})
    return tables


def _csv(store: Store, runs: pd.DataFrame, output: Path) -> None:
    output.mkdir(exist_ok=True)
    for name, table in _tables(store, runs).items():
        texts = table.select_dtypes(["object", "string"])
        table.assign(**{str(column): texts[column].map(_inert) for column in texts}).to_csv(
            output / f"{name}.csv", index=False
        )


def _inert(value: object) -> object:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value


def _parquet(store: Store, runs: pd.DataFrame, output: Path) -> None:
    output.mkdir(exist_ok=True)
    for name, table in _tables(store, runs).items():
        # Runs may differ in a column's type, as ids and swept values do.
        mixed = [column for column in table if pd.api.types.infer_dtype(table[column]).startswith("mixed")]
        table.astype(dict.fromkeys(mixed, "string")).to_parquet(output / f"{name}.parquet", index=False)


def _json(store: Store, runs: pd.DataFrame, output: Path) -> None:
    members = [
        f"{json.dumps(name)}: {table.to_json(orient='records', date_format='iso', double_precision=15)}"
        for name, table in _tables(store, runs).items()
    ]
    output.write_text("{" + ",\n".join(members) + "}\n", encoding="utf-8")


def _xlsx(store: Store, runs: pd.DataFrame, output: Path) -> None:
    tables = _tables(store, runs)
    for name, table in tables.items():
        if len(table) > _EXCEL_ROWS:
            raise BallastError(
                f"{name} has {len(table):,} rows, more than a sheet holds; export fewer runs, or as parquet"
            )
    tables["runs"] = tables["runs"].assign(started=tables["runs"]["started"].dt.tz_localize(None))
    options = {"strings_to_formulas": False, "strings_to_urls": False}
    with output.open("wb") as file, pd.ExcelWriter(file, "xlsxwriter", engine_kwargs={"options": options}) as book:
        for name, table in tables.items():
            table.to_excel(book, sheet_name=name, index=False, freeze_panes=(1, 0))
            book.sheets[name].autofit()


def _trec(store: Store, runs: pd.DataFrame, output: Path) -> None:
    """The last run's answers to its queries, as trec_eval reads them."""
    run = store.run(runs["run_id"].iloc[-1])
    hits = run.result
    if "query" not in hits or "document" not in hits:
        raise BallastError(f'run {run.run_id} has no answers to queries; name a finished run of kind "queries"')
    for column in ("query", "document"):
        if len(spaced := hits.loc[hits[column].str.contains(r"\s"), column]):
            raise BallastError(f"the {column} id {spaced.iloc[0]!r} has a space, which TREC forbids; rename it")
    tag = re.sub(r"\s+", "-", run.info["experiment"])
    with output.open("w", encoding="utf-8") as file:
        for query, rank, document, score in hits.itertuples(index=False):
            file.write(f"{query} Q0 {document} {rank} {score:.8f} {tag}\n")


_WRITERS: dict[str, Callable[[Store, pd.DataFrame, Path], None]] = {
    "csv": _csv,
    "parquet": _parquet,
    "json": _json,
    "xlsx": _xlsx,
    "trec": _trec,
}

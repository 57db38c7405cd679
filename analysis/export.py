"""Runs in the files that other tools read."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from dask_ballast.analysis.conclusion import conclusion
from dask_ballast.analysis.runs import Run, Store
from dask_ballast.analysis.summary import by_experiment, readable, summarise
from dask_ballast.analysis.trace import write_trace
from dask_ballast.analysis.workbook import write_workbook
from dask_ballast.store.errors import BallastError, unknown

_TABLES = (
    "workers", "samples", "tasks", "dependencies", "transfers", "hosts", "events", "steps", "result", "queries",
    "phases", "supersteps",
)  # fmt: skip


@dataclass(frozen=True)
class Selection:
    store: Store
    runs: pd.DataFrame
    tables: Sequence[str] = ()

    @property
    def last(self) -> Run:
        return self.store.run(self.runs["run_id"].iloc[-1])


def export(selection: Selection, file_format: str, output: Path) -> None:
    if file_format not in FORMATS:
        raise BallastError(unknown("format", file_format, FORMATS))
    if stray := set(selection.tables) - {"runs", *_TABLES}:
        raise BallastError(unknown("table", min(stray), ["runs", *_TABLES]))
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        FORMATS[file_format][0](selection, output)
    except OSError as error:
        raise BallastError(f"{output}: cannot be written ({error.strerror or error}); choose another path") from None


def _tables(selection: Selection) -> dict[str, pd.DataFrame]:
    """The runs, then each table that has rows, over all the runs."""
    tables = {"runs": selection.runs.reset_index(drop=True)}
    opened = [selection.store.run(run_id) for run_id in selection.runs["run_id"]]
    for name in (name for name in _TABLES if name in (selection.tables or _TABLES)):
        if parts := {run.run_id: table for run in opened if len(table := getattr(run, name))}:
            joined = pd.concat(parts, names=["source_run"]).reset_index(0).reset_index(drop=True)
            tables[name] = joined if "run_id" in joined else joined.rename(columns={"source_run": "run_id"})
    return tables


def _csv(selection: Selection, output: Path) -> None:
    output.mkdir(exist_ok=True)
    for name, table in _tables(selection).items():
        texts = table.select_dtypes(["object", "string"])
        table.assign(**{str(column): texts[column].map(_inert) for column in texts}).to_csv(
            output / f"{name}.csv", index=False
        )


def _inert(value: object) -> object:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value


def _parquet(selection: Selection, output: Path) -> None:
    output.mkdir(exist_ok=True)
    for name, table in _tables(selection).items():
        # Runs may differ in a column's type, as ids and swept values do.
        mixed = [column for column in table if pd.api.types.infer_dtype(table[column]).startswith("mixed")]
        table.astype(dict.fromkeys(mixed, "string")).to_parquet(output / f"{name}.parquet", index=False)


def _json(selection: Selection, output: Path) -> None:
    members = [
        f"{json.dumps(name)}: {table.to_json(orient='records', date_format='iso', double_precision=15)}"
        for name, table in _tables(selection).items()
    ]
    output.write_text("{" + ",\n".join(members) + "}\n", encoding="utf-8")


def _xlsx(selection: Selection, output: Path) -> None:
    write_workbook({"summary": _summary(selection.runs)} | _tables(selection), output)


def _summary(runs: pd.DataFrame) -> pd.DataFrame:
    summaries = {name: summarise(group) for name, group in by_experiment(runs).items()}
    summary = pd.concat(summaries, names=["experiment"]).reset_index(0)
    return summary.dropna(axis="columns", how="all")


def _markdown(selection: Selection, output: Path) -> None:
    def escaped(text: object) -> str:
        return re.sub(r"[\\`*_\[\]<>|#&$~]", r"\\\g<0>", " ".join(str(text).split()))

    lines = []
    for name, runs in by_experiment(selection.runs).items():
        table = readable(summarise(runs))
        rows: list[Any] = [table.columns, ["---", *["---:"] * (table.shape[1] - 1)], *table.itertuples(index=False)]
        lines += [f"## {escaped(name)}", "", escaped(conclusion(runs)), ""]
        lines += [*("| " + " | ".join(map(escaped, row)) + " |" for row in rows), ""]
    output.write_text("\n".join(lines), encoding="utf-8")


def _trace(selection: Selection, output: Path) -> None:
    write_trace(selection.last, output)


def _trec(selection: Selection, output: Path) -> None:
    """The last run's answers to its queries, as trec_eval reads them."""
    run = selection.last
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


# Each format's writer, and the suffix of what it writes.
FORMATS: dict[str, tuple[Callable[[Selection, Path], None], str]] = {
    "csv": (_csv, "-csv"),
    "parquet": (_parquet, "-parquet"),
    "json": (_json, ".json"),
    "xlsx": (_xlsx, ".xlsx"),
    "markdown": (_markdown, ".md"),
    "trace": (_trace, ".trace.json"),
    "trec": (_trec, ".trec"),
}

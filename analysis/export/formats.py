"""The export formats, listed in ``FORMATS``, for ``Store.export`` and ``ballast export``."""

from __future__ import annotations

import json
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dask_ballast.analysis.compare.conclusion import decide
from dask_ballast.analysis.compare.summary import by_experiment, readable, summarise
from dask_ballast.analysis.export.trace import write_trace
from dask_ballast.analysis.export.values import plain, records_json
from dask_ballast.analysis.export.workbook import write_workbook
from dask_ballast.analysis.runs import RUN_TABLES, Run, StoredRuns
from dask_ballast.analysis.sharing import shareable
from dask_ballast.store.errors import BallastError, unknown


@dataclass(frozen=True)
class Selection:
    store: StoredRuns
    runs: pd.DataFrame
    tables: Sequence[str] = ()

    @property
    def last(self) -> Run:
        return self.store.run(self.runs["run_id"].iloc[-1])


def export(selection: Selection, file_format: str, output: Path) -> None:
    if file_format not in FORMATS:
        raise BallastError(unknown("format", file_format, FORMATS))
    if unknown_tables := set(selection.tables) - {"runs", *RUN_TABLES}:
        raise BallastError(unknown("table", min(unknown_tables), ["runs", *RUN_TABLES]))
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        with shareable(selection.store, selection.runs) as shared:
            FORMATS[file_format][0](Selection(*shared, selection.tables), output)
    except OSError as error:
        raise BallastError(f"{output}: cannot be written ({error.strerror or error}); choose another path") from None


def _tables(selection: Selection) -> dict[str, pd.DataFrame]:
    """The table of runs, then each non-empty table concatenated over the selected runs."""
    tables = {"runs": selection.runs.reset_index(drop=True)}
    opened = [selection.store.run(run_id) for run_id in selection.runs["run_id"]]
    for name in (name for name in RUN_TABLES if name in (selection.tables or RUN_TABLES)):
        if parts := {run.run_id: table for run in opened if len(table := getattr(run, name))}:
            tables[name] = _joined({run: t.rename(columns={"run_id": f"{name}_run_id"}) for run, t in parts.items()})
    return tables


def _joined(parts: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Concatenate the runs' tables, keeping integers exact.

    pandas would turn them into floats wherever another run lacks the column or has floats in it.
    """
    kinds = pd.DataFrame([table.dtypes.map(str) for table in parts.values()]).fillna("absent")
    uneven = [name for name in kinds if kinds[name].nunique() > 1 and kinds[name].str.match(r"u?int").any()]
    exact = {run: table.astype({name: object for name in uneven if name in table}) for run, table in parts.items()}
    joined = pd.concat(exact, names=["run_id"]).reset_index(0).reset_index(drop=True)
    for name in uneven:
        values = [None if pd.isna(value) else value for value in joined[name]]
        if all(value is None or (isinstance(value, int | float) and value % 1 == 0) for value in values):
            joined[name] = pd.array([value if value is None else int(value) for value in values])
    return joined


def _without_bytes(selection: Selection) -> dict[str, pd.DataFrame]:
    """The tables with bytes as hex and containers as JSON, for formats that cannot hold them."""
    return {name: _map_object_cells(table, _as_text) for name, table in _tables(selection).items()}


def _map_object_cells(table: pd.DataFrame, change: Callable[[object], object]) -> pd.DataFrame:
    table = table.copy(deep=False)
    for column in table.select_dtypes(["object", "string", "category"]):
        table[column] = pd.Series([change(value) for value in table[column]], table.index, object)
    return table


def _as_text(value: object) -> object:
    if isinstance(value, np.ndarray | list | dict):
        return json.dumps(plain(value))
    return value.hex() if isinstance(value, bytes) else value


def _into_folder(output: Path, tables: dict[str, pd.DataFrame], suffix: str) -> dict[Path, pd.DataFrame]:
    output.mkdir(exist_ok=True)
    if stale := [name + suffix for name in RUN_TABLES if name not in tables and (output / (name + suffix)).exists()]:
        warnings.warn(f"{output} also holds {', '.join(stale)} of an earlier export", stacklevel=1)
    return {output / (name + suffix): table for name, table in tables.items()}


def _csv(selection: Selection, output: Path) -> None:
    for path, table in _into_folder(output, _without_bytes(selection), ".csv").items():
        _map_object_cells(table, _escape_formula).rename(columns=_escape_formula).to_csv(path, index=False)


def _escape_formula(value: object) -> object:
    """Quote a cell that starts like a formula, which a spreadsheet would otherwise evaluate."""
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value


def _parquet(selection: Selection, output: Path) -> None:
    for path, table in _into_folder(output, _tables(selection), ".parquet").items():
        # Runs may differ in a column's type, as ids and swept values do.
        mixed = [column for column in table if pd.api.types.infer_dtype(table[column]).startswith("mixed")]
        mixed = [column for column in mixed if len(set(map(type, table[column].dropna()))) > 1]
        texts = _map_object_cells(table[mixed], _as_text).astype("string")
        table.assign(**{str(name): texts[name] for name in mixed}).to_parquet(path, index=False)


def _json(selection: Selection, output: Path) -> None:
    members = [f"{json.dumps(name)}: {records_json(table)}" for name, table in _tables(selection).items()]
    output.write_text("{" + ",\n".join(members) + "}\n", encoding="utf-8")


def _xlsx(selection: Selection, output: Path) -> None:
    tables = _without_bytes(selection)
    # Excel holds only milliseconds; finer times become text.
    tables["runs"]["started"] = tables["runs"]["started"].dt.round("ms")
    write_workbook({"summary": _summary(selection.runs)} | tables, output)


def _summary(runs: pd.DataFrame) -> pd.DataFrame:
    summaries = {name: summarise(group) for name, group in by_experiment(runs).items()}
    summary = pd.concat(summaries, names=["experiment"]).reset_index(0)
    return summary.dropna(axis="columns", how="all")


def _markdown(selection: Selection, output: Path) -> None:
    def escaped(text: object) -> str:
        return re.sub(r"[\\`*_\[\]<>|#&$~]", r"\\\g<0>", " ".join(str(text).split()))

    lines = []
    for name, runs in by_experiment(selection.runs).items():
        decision = decide(selection.store, runs)
        table = readable(summarise(decision.runs))
        rows: list[Any] = [table.columns, ["---", *["---:"] * (table.shape[1] - 1)], *table.itertuples(index=False)]
        cautions = [f"Note that {warning}." for warning in decision.warnings]
        lines += [f"## {escaped(name)}", "", escaped(" ".join([decision.text, *cautions])), ""]
        lines += [*("| " + " | ".join(map(escaped, row)) + " |" for row in rows), ""]
    output.write_text("\n".join(lines), encoding="utf-8")


def _latex(selection: Selection, output: Path) -> None:
    """Write a booktabs table for each experiment."""
    named = {
        "\\": "textbackslash",
        "~": "textasciitilde",
        "^": "textasciicircum",
        "<": "textless",
        ">": "textgreater",
        "|": "textbar",
    }
    escapes = {mark: f"\\{name}{{}}" for mark, name in named.items()} | {mark: f"\\{mark}" for mark in "&%$#_{}"}
    # After a row's end, LaTeX would take these for an option.
    escapes |= {mark: f"{{{mark}}}" for mark in "[*"}

    def escaped(text: object) -> str:
        return "".join(escapes.get(letter, letter) for letter in " ".join(str(text).split()))

    lines = []
    for name, runs in by_experiment(selection.runs).items():
        table = readable((decision := decide(selection.store, runs)).table)
        head, *rows = (" & ".join(map(escaped, row)) + r" \\" for row in [table.columns, *table.to_numpy()])
        lines += [r"\begin{table}", rf"\caption{{{escaped(f'{name}. {decision.text}')}}}"]
        lines += [rf"\begin{{tabular}}{{l{'r' * (table.shape[1] - 1)}}}", r"\toprule", head, r"\midrule", *rows]
        lines += [r"\bottomrule", r"\end{tabular}", r"\end{table}", ""]
    output.write_text("\n".join(lines), encoding="utf-8")


def _trace(selection: Selection, output: Path) -> None:
    write_trace(selection.last, output)


def _trec(selection: Selection, output: Path) -> None:
    """Write the last run's query results in the format that trec_eval reads."""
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
    "latex": (_latex, ".tex"),
    "trace": (_trace, ".trace.json"),
    "trec": (_trec, ".trec"),
}

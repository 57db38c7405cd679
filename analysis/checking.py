"""Checks one run against budgets and against a baseline run, for ``Run.check`` and ``ballast check``."""

from __future__ import annotations

import difflib
import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
from dask.utils import parse_bytes, parse_timedelta

from dask_ballast.analysis.explain.deaths import departures
from dask_ballast.analysis.explain.evidence import Evidence
from dask_ballast.analysis.explain.lines import lines
from dask_ballast.store import units
from dask_ballast.store.enums import RunStatus
from dask_ballast.store.errors import BallastError, unknown

# By the name of each budget: what it bounds, its figure in the run, the column of ``run.lines`` that tells which line
# took most of it, and the least rise over a baseline that is more than noise.
_BUDGETS = {
    "peak_memory": ("a worker's peak memory", "peak_worker_bytes", "peak_bytes", 32e6),
    "task_memory": ("a task's memory", None, "peak_bytes", 8e6),
    "seconds": ("the time", "seconds", "seconds", 0.1),
    "deaths": ("the number of deaths", "worker_deaths", "lost", 0),
    "spill": ("the spill", "spilled_bytes", "spilled_bytes", 32e6),
    "overflow": ("the overflow", "overflow_bytes", "overflow_bytes", 32e6),
    "traffic": ("the traffic between workers", "network_bytes", "network_bytes", 1e6),
}
BUDGETS = tuple(_BUDGETS)
# The figures that do not depend on how busy the machine is. They are compared with a baseline by default.
STEADY_FIGURES = ("task_memory", "deaths")


@dataclass(frozen=True)
class Result:
    figure: str
    passed: bool
    value: float | None
    # The budget, or the baseline's value.
    against: float | None
    text: str
    # FILE:LINE, and that line's code.
    line: str | None = None
    code: str | None = None

    def __str__(self) -> str:
        return self.text + (f", at {self.line}{f': {self.code}' if self.code else ''}" if self.line else "")


@dataclass(frozen=True)
class Checked:
    run_id: str
    results: list[Result] = field(default_factory=list)

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.results if not result.passed]

    def __str__(self) -> str:
        shown = self.failures or self.results
        return "\n".join([f"{self._headline()}:", *(f"  {result}" for result in shown)])

    __repr__ = __str__

    def markdown(self) -> str:
        def escaped(text: str) -> str:
            return re.sub(r"[\\`*_\[\]<>|#&$~@]", r"\\\g<0>", " ".join(text.split()))

        rows = [
            f"| {'passed' if result.passed else '**failed**'} | {escaped(str(result))} |" for result in self.results
        ]
        return "\n".join([f"### Ballast: {escaped(self._headline())}", "", "| | check |", "|---|---|", *rows, ""])

    def _headline(self) -> str:
        checks = units.counted(len(self.results), "check")
        return f"Run {self.run_id} " + (
            f"failed {len(self.failures)} of {checks}" if self.failures else f"passed {checks}"
        )


def check(
    run_id: str,
    run: Evidence,
    budgets: Mapping[str, Any],
    baseline: Evidence | None,
    figures: Collection[str],
    tolerance: str | float,
) -> Checked:
    for name in (*budgets, *figures):
        if name not in _BUDGETS:
            raise BallastError(unknown("figure", name, BUDGETS))
    limits = {name: _limit(name, given) for name, given in budgets.items() if given is not None}
    if not limits and not baseline:
        raise BallastError("there is nothing to check; give a budget, such as a peak memory of 1GB, or a baseline")
    if (status := run.info["status"]) == RunStatus.RUNNING:
        raise BallastError(f"run {run_id} has not ended; check it after its record() block")
    if baseline and baseline.info["status"] != RunStatus.OK:
        raise BallastError(f"the baseline ended as {baseline.info['status']}; name a run that finished")
    table, share = lines(run), _share(tolerance)
    results = [Result("status", False, None, None, f"it ended as {status}")] if status != RunStatus.OK else []
    results += [_within(name, run, table, limit, "its budget of", limit) for name, limit in limits.items()]
    if baseline:
        for name in figures:
            grown = list(_grown_lines(run, table, baseline, share)) if name == "task_memory" else []
            before = _value(name, baseline)
            limit = before + max(share * before, _BUDGETS[name][3]) if name != "deaths" else before
            results += grown or [_within(name, run, table, limit, "the baseline's", before)]
    return Checked(run_id, results)


def _limit(name: str, given: Any) -> float:
    try:
        parse: Any = parse_timedelta if name == "seconds" else int if name == "deaths" else parse_bytes
        if (limit := float(parse(given) if isinstance(given, str) or name == "seconds" else given)) >= 0:
            return limit
    except (ValueError, KeyError, TypeError, IndexError):
        pass
    example = {"seconds": "90 or 2m", "deaths": "0"}.get(name, "1GB")
    raise BallastError(f"{name}: cannot read {given!r}; write it like {example}")


def _share(tolerance: str | float) -> float:
    if isinstance(tolerance, str) and re.fullmatch(r"\d+(\.\d+)?\s*%", tolerance):
        return float(tolerance.rstrip("% ")) / 100
    if isinstance(tolerance, int | float) and tolerance >= 0:
        return float(tolerance)
    raise BallastError(f"tolerance: cannot read {tolerance!r}; write it like 25%")


def _value(name: str, run: Evidence) -> float:
    """The run's value of the named figure, or NaN if it was not measured."""
    if run.info.get("missing"):
        return math.nan
    if name == "task_memory":
        return float(run.tasks["need_bytes"].max()) if len(run.tasks) else 0.0
    if name == "peak_memory":  # includes overflow, or a job could meet its budget by overflowing
        memory = run.samples[["rss_bytes", "peak_rss_bytes"]].max(axis=1)
        return float((memory + run.samples["peak_overflow_bytes"].fillna(0)).max())
    figure = run.info.get("figures", {}).get(_BUDGETS[name][1], 0 if name == "overflow" else None)
    return math.nan if figure is None else float(figure)


def _formatted(name: str, value: float) -> str:
    return units.duration(value) if name == "seconds" else f"{value:g}" if name == "deaths" else units.size(value)


def _within(name: str, run: Evidence, table: pd.DataFrame, limit: float, what: str, against: float) -> Result:
    """Compare one figure with ``limit``. A failure names the line of code that contributed most."""
    title, _, column, _ = _BUDGETS[name]
    if math.isnan(value := _value(name, run)) or math.isnan(against):
        return Result(name, False, None, None, f"{title} was not measured{' in the baseline' * math.isnan(against)}")
    text = f"{title} was {_formatted(name, value)}, against {what} {_formatted(name, against)}"
    if value <= limit:
        return Result(name, True, value, against, text)
    places = [place for death in departures(run) for place in death.places] if name == "deaths" else []
    if places:
        return Result(name, False, value, against, text, f"{places[0].file}:{places[0].line}", places[0].text)
    # The table is already sorted by peak memory, with a line inside a function before the line that made its task.
    most = table if column == "peak_bytes" else table.sort_values(column, ascending=False, kind="stable")
    return Result(name, False, value, against, text, *_line_of(most[most[column] > 0].head(1).to_dict("records")))


def _line_of(rows: list[dict[Any, Any]]) -> tuple[str | None, str | None]:
    return next(
        ((f"{row['file']}:{row['line']}", row["text"] if pd.notna(row["text"]) else None) for row in rows), (None, None)
    )


def _grown_lines(run: Evidence, table: pd.DataFrame, baseline: Evidence, share: float) -> Iterator[Result]:
    """A failure for each line whose task memory grew. A new line is compared with the baseline's largest task."""
    earlier = lines(baseline).fillna({"peak_bytes": 0})
    needs = {(Path(file).name, line): need for file, line, need in earlier[["file", "line", "peak_bytes"]].to_numpy()}
    moved = {file: _baseline_line_numbers(file, run, baseline) for file in table["file"].unique()}
    for row in table[table["peak_bytes"] > 0].to_dict("records"):
        known = needs.get((Path(row["file"]).name, moved[row["file"]].get(row["line"], row["line"])))
        before, now = _value("task_memory", baseline) if known is None else known, row["peak_bytes"]
        if now > before + max(share * before, _BUDGETS["task_memory"][3]):
            text = f"a task's memory grew from {units.size(before)} to {units.size(now)}"
            yield Result("task_memory", False, now, before, text, *_line_of([row]))


def _baseline_line_numbers(file: str, run: Evidence, baseline: Evidence) -> dict[int, int | None]:
    """Map each line number of a file to its number in the baseline, or to None for a new line.

    Files are matched by name, because the baseline may have been run in another folder.
    """
    new, old = run.table("sources"), baseline.table("sources")
    same_name = [path for path in old["file"].unique() if Path(path).name == Path(file).name]
    old_file = max(same_name, key=lambda path: difflib.SequenceMatcher(None, path, file).ratio(), default=None)
    old_lines, new_lines = (
        old.loc[old["file"] == old_file, "text"].tolist(),
        new.loc[new["file"] == file, "text"].tolist(),
    )
    numbers: dict[int, int | None] = {}
    for _, first, last, start, end in (
        difflib.SequenceMatcher(None, old_lines, new_lines, False).get_opcodes() if old_lines else ()
    ):
        for offset, at in enumerate(range(start, end)):
            near = (
                difflib.get_close_matches(new_lines[at], old_lines[first:last], 1)
                if last - first != end - start
                else None
            )
            found = first + offset if near is None else old_lines.index(near[0], first) if near else None
            numbers[at + 1] = None if found is None else found + 1
    return numbers

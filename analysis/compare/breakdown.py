"""Breaks down the time of two compared sides into task kinds, lost work, spilling, transfers and waiting."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from dask_ballast.analysis.explain.findings import pauses
from dask_ballast.analysis.runs import Run, StoredRuns
from dask_ballast.store import reader
from dask_ballast.store.enums import RunStatus
from dask_ballast.store.units import duration

# Reading a run is slow, so only the last _MAX_RUNS of each variant are used. Task kinds beyond _MAX_KINDS share a row.
_MAX_RUNS, _MAX_KINDS = 5, 8
_KIND_LABEL = "tasks: "
# A key's first successful attempt is useful work. Any other attempt is lost work: it failed, or recomputed a result.
_TASKS = """
    SELECT prefix, rowid IN (SELECT min(rowid) FROM tasks WHERE status = 'ok' GROUP BY key) AS first,
        total(stop - start) AS seconds, total(transfer_seconds) AS transfer
    FROM tasks GROUP BY 1, 2
"""
_SPILLING = "SELECT total(most) FROM (SELECT max(spill_seconds) AS most FROM samples GROUP BY worker)"
_HELD = "SELECT total(json_extract(facts, '$.seconds')) FROM events WHERE kind = 'held'"


@dataclass(frozen=True)
class TimeShare:
    """The mean seconds that a run of each side spent on one activity, summed over its threads."""

    name: str
    a_seconds: float
    b_seconds: float


def breakdown(store: StoredRuns, a: Sequence[pd.DataFrame], b: Sequence[pd.DataFrame]) -> list[TimeShare]:
    """The activities, largest difference first. ``a`` and ``b`` hold one table of runs per variant."""
    table = pd.DataFrame({"a": _mean(store, a), "b": _mean(store, b)}).fillna(0.0)
    kinds = _by_difference(table[table.index.astype(str).str.startswith(_KIND_LABEL)])
    if len(rest := kinds.iloc[_MAX_KINDS:]) > 1:
        table = table.drop(rest.index)
        table.loc[f"{len(rest)} other kinds of task"] = rest.sum()
    return [TimeShare(str(name), a, b) for name, a, b in _by_difference(table).itertuples() if a or b]


def part_table(parts: list[TimeShare], a: str = "A", b: str = "B") -> pd.DataFrame:
    """Format a breakdown as a table of strings, for a terminal or a page."""
    rows = [
        (part.name, duration(part.a_seconds), duration(part.b_seconds), _signed(part.b_seconds - part.a_seconds))
        for part in parts
    ]
    return pd.DataFrame(rows, columns=["time of all threads in", a, b, "difference"])


def _signed(seconds: float) -> str:
    return f"{'+' if seconds > 0 else '-' if seconds < 0 else ''}{duration(abs(seconds))}"


def _by_difference(table: pd.DataFrame) -> pd.DataFrame:
    return table.loc[(table["b"] - table["a"]).abs().sort_values(ascending=False, kind="stable").index]


def _mean(store: StoredRuns, variants: Sequence[pd.DataFrame]) -> pd.Series[float]:
    means = []
    for runs in variants:
        finished = runs[runs["status"] == RunStatus.OK]
        ids = (finished if len(finished) else runs)["run_id"].tail(_MAX_RUNS)
        means.append(pd.DataFrame([_seconds_by_activity(store.run(run_id)) for run_id in ids]).fillna(0).mean())
    return pd.DataFrame(means).fillna(0).mean()


def _seconds_by_activity(run: Run) -> dict[str, float]:
    tasks, info = reader.select(run.path, _TASKS), run.info
    seconds = info.get("figures", {}).get("seconds") or 0.0
    first = tasks["first"] == 1
    threads = run.workers.groupby("worker")["threads"].max().sum()
    spent = dict(
        zip([_KIND_LABEL + kind for kind in tasks.loc[first, "prefix"]], tasks.loc[first, "seconds"], strict=True)
    )
    return spent | {
        "lost work": tasks.loc[~first, "seconds"].sum(),
        "spilling": reader.select(run.path, _SPILLING).to_numpy().item(),
        "transfers": tasks["transfer"].sum(),
        "waiting: paused workers": pauses(run.events, seconds)["seconds"].clip(lower=0).sum(),
        "waiting: to be placed": sum(wait[2] for wait in info.get("waits", ())),
        "waiting: for memory": reader.select(run.path, _HELD).to_numpy().item(),
        "no task, for any reason": max(0.0, threads * seconds - tasks["seconds"].sum()),
    }

"""Where two sides' time went differently: kinds of task, lost work, spilling, transfers and waiting."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from dask_ballast.analysis.explain.findings import pauses
from dask_ballast.analysis.runs import Run, StoredRuns
from dask_ballast.store import reader
from dask_ballast.store.enums import RunStatus
from dask_ballast.store.units import duration

# Each run is read through, so a side is its last few runs of each variant, and kinds past these are summed.
_RUNS, _KINDS = 5, 8
_KIND = "tasks: "
# A key's first success is its work. Every other attempt is lost: it failed, or made a lost result again.
_TASKS = """
    SELECT prefix, rowid IN (SELECT min(rowid) FROM tasks WHERE status = 'ok' GROUP BY key) AS first,
        total(stop - start) AS seconds, total(transfer_seconds) AS transfer
    FROM tasks GROUP BY 1, 2
"""
_SPILLING = "SELECT total(most) FROM (SELECT max(spill_seconds) AS most FROM samples GROUP BY worker)"
_HELD = "SELECT total(json_extract(facts, '$.seconds')) FROM events WHERE kind = 'held'"


@dataclass(frozen=True)
class TimeShare:
    """Seconds in a run of each side, summed over its threads."""

    name: str
    a_seconds: float
    b_seconds: float


def breakdown(store: StoredRuns, a: Sequence[pd.DataFrame], b: Sequence[pd.DataFrame]) -> list[TimeShare]:
    """Each side is its runs, variant by variant. The greatest difference comes first."""
    table = pd.DataFrame({"a": _mean(store, a), "b": _mean(store, b)}).fillna(0.0)
    kinds = _by_difference(table[table.index.astype(str).str.startswith(_KIND)])
    if len(rest := kinds.iloc[_KINDS:]) > 1:
        table = table.drop(rest.index)
        table.loc[f"{len(rest)} other kinds of task"] = rest.sum()
    return [TimeShare(str(name), a, b) for name, a, b in _by_difference(table).itertuples() if a or b]


def part_table(parts: list[TimeShare], a: str = "A", b: str = "B") -> pd.DataFrame:
    """As text, for a terminal or a page."""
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
        ids = (finished if len(finished) else runs)["run_id"].tail(_RUNS)
        means.append(pd.DataFrame([_spent(store.run(run_id)) for run_id in ids]).fillna(0).mean())
    return pd.DataFrame(means).fillna(0).mean()


def _spent(run: Run) -> dict[str, float]:
    tasks, info = reader.select(run.path, _TASKS), run.info
    seconds = info.get("figures", {}).get("seconds") or 0.0
    first = tasks["first"] == 1
    threads = run.workers.groupby("worker")["threads"].max().sum()
    spent = dict(zip([_KIND + kind for kind in tasks.loc[first, "prefix"]], tasks.loc[first, "seconds"], strict=True))
    return spent | {
        "lost work": tasks.loc[~first, "seconds"].sum(),
        "spilling": reader.select(run.path, _SPILLING).to_numpy().item(),
        "transfers": tasks["transfer"].sum(),
        "waiting: paused workers": pauses(run.events, seconds)["seconds"].clip(lower=0).sum(),
        "waiting: to be placed": sum(wait[2] for wait in info.get("waits", ())),
        "waiting: for memory": reader.select(run.path, _HELD).to_numpy().item(),
        "no task, for any reason": max(0.0, threads * seconds - tasks["seconds"].sum()),
    }

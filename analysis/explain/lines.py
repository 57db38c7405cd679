"""Builds ``run.lines``: the memory, time and traffic of each line of the user's code."""

from __future__ import annotations

from typing import Any

import pandas as pd

from dask_ballast.analysis.explain.evidence import Evidence
from dask_ballast.store.enums import TaskStatus

_SUMMED = ["spilled_bytes", "network_bytes", "tasks", "lost", "refused"]
COLUMNS = ["file", "line", "text", "peak_bytes", "seconds", *_SUMMED, "guessed", "overflow_bytes", "overflow_seconds"]
_SHOWN, _MOST_SHOWN = ["key", "worker", "start", "stop", "need_bytes", "status"], 12
# Peaks within this factor count as the same.
_TIE_FACTOR = 1.02


def lines(run: Evidence) -> pd.DataFrame:
    """A row per line, largest peak memory first.

    A line that creates tasks is charged with all that they do. A line inside a task's function is also charged with its
    own part, so the rows overlap.
    """
    tasks = run.tasks
    if tasks["made_at"].isna().all() and tasks["rose_at"].isna().all():
        return pd.DataFrame(columns=COLUMNS)
    tasks = tasks.assign(
        peak_bytes=tasks["need_bytes"],
        spilled_bytes=_spilled(run),
        network_bytes=_traffic(run),
        tasks=1,
        lost=tasks["status"] == TaskStatus.LOST,
        refused=tasks["status"] == TaskStatus.REFUSED,
    )
    spots = run.table("spots").astype({"key": "str"})
    attempts = tasks[["key", "start", "need_bytes"]].astype({"key": "str"}).reset_index()
    spots = spots.merge(attempts, on=["key", "start"])
    spots = spots.assign(peak_bytes=spots[["rise_bytes", "need_bytes"]].min(axis=1), guessed=True, inside=False)
    whole = (tasks["stop"] - tasks["start"]).mask(tasks.index.isin(spots["index"]), 0.0)
    inner = tasks.assign(at=tasks["rose_at"], guessed=tasks["rose_guessed"], inside=True, seconds=0.0)
    parts = [
        tasks.assign(at=tasks["made_at"], guessed=tasks["made_guessed"], inside=False, seconds=whole),
        inner.assign(**dict.fromkeys(_SUMMED, 0), overflow_seconds=0.0)[tasks["rose_at"] == tasks["made_at"]],
        inner.assign(spilled_bytes=0, network_bytes=0)[tasks["rose_at"] != tasks["made_at"]],
        spots.assign(at=spots["made_at"]),
        spots.assign(at=spots["ran_at"])[spots["ran_at"] != spots["made_at"]],
    ]
    numbers = ["peak_bytes", "overflow_bytes", "overflow_seconds", *_SUMMED]
    names = ["at", "seconds", "guessed", "inside", *numbers]
    types: dict[str, Any] = {"at": object, "guessed": "boolean"} | dict.fromkeys(numbers, float)
    rows = pd.concat([part.reindex(columns=names).astype(types) for part in parts], ignore_index=True)
    # A line takes its peak and its ``guessed`` flag from its largest task.
    rows = rows.dropna(subset="at").sort_values(["peak_bytes", "guessed"], ascending=[False, True])
    by_line = rows.groupby("at")
    table = by_line[["peak_bytes", "guessed", "inside"]].first().join(by_line[["seconds", *_SUMMED]].sum())
    table["overflow_bytes"] = by_line["overflow_bytes"].max().fillna(0).astype("int64")
    table["overflow_seconds"] = by_line["overflow_seconds"].sum()
    # Observed lines win near-ties: attempts of one task vary a little, and an allocation made while holding the GIL is
    # only seen on a later line.
    certain = table.index.isin(tasks.loc[~tasks["rose_guessed"].astype("boolean").fillna(True), "rose_at"])
    table["weight"] = table["peak_bytes"].mask(certain, table["peak_bytes"] * _TIE_FACTOR)
    table = table.sort_values(["weight", "inside", "seconds"], ascending=False).reset_index()
    places = table["at"].str.rpartition(":")
    table = table.assign(file=places[0], line=places[2].astype(int), text=table["at"].map(run.texts.get))
    table["guessed"] = table["guessed"].fillna(True)
    return table[COLUMNS].astype(dict.fromkeys(_SUMMED, "int64") | {"guessed": bool})


def lines_with_tasks(run: Evidence) -> pd.DataFrame:
    """``lines`` with a ``shown`` column: as JSON, the largest attempts that each line created or ran in."""
    table = lines(run)
    if table.empty:
        return table
    tasks = run.tasks
    spots = run.table("spots").astype({"key": "str"}).drop(columns="seconds").rename(columns={"made_at": "part_at"})
    spots = spots.merge(tasks[_SHOWN].astype({"key": "str"}), on=["key", "start"])
    line_columns = ((tasks, "made_at"), (tasks, "rose_at"), (spots, "part_at"), (spots, "ran_at"))
    attempts = pd.concat([rows[_SHOWN].assign(at=rows[column].astype(object)) for rows, column in line_columns]).dropna(
        subset="at"
    )
    # Lost attempts come first: they matter most, and their measured need is only a lower bound.
    attempts = attempts.assign(lost=attempts["status"] == TaskStatus.LOST).sort_values(
        ["lost", "need_bytes"], ascending=False
    )
    attempts = attempts.groupby("at").head(len(line_columns) * _MOST_SHOWN).drop_duplicates()
    shown = {at: rows[_SHOWN].head(_MOST_SHOWN).to_json(orient="values") for at, rows in attempts.groupby("at")}
    return table.assign(shown=[shown[f"{file}:{line}"] for file, line in table[["file", "line"]].to_numpy()])


def _spilled(run: Evidence) -> pd.Series[float]:
    """The bytes of each attempt's result that were written to disk, counting every spill."""
    written = run.table("spills").groupby("key")["bytes"].sum()
    return run.tasks["key"].map(written).fillna(0).mask(run.tasks["key"].duplicated(keep="last"), 0)


def _traffic(run: Evidence) -> pd.Series[float]:
    """The bytes that each attempt fetched. Other traffic is split among P2P transfer tasks by their duration."""
    tasks, transfers, names = run.tasks, run.table("transfers"), run.workers["worker"]
    fetched = tasks["fetched_bytes"].fillna(0)
    sending = (tasks["stop"] - tasks["start"]) * tasks["prefix"].str.contains(r"(?:shuffle|join|rechunk)[-_]transfer")
    if not sending.sum():
        return fetched
    total = transfers.loc[transfers["source"].isin(names) & transfers["target"].isin(names), "bytes"].sum()
    traffic: pd.Series[float] = fetched + max(0, total - fetched.sum()) * sending / sending.sum()
    return traffic

"""``run.lines``: what each line of the user's code cost."""

from __future__ import annotations

from typing import Any

import pandas as pd

from dask_ballast.analysis.explain.evidence import Evidence
from dask_ballast.store.enums import TaskStatus

_SUMMED = ["spilled_bytes", "network_bytes", "tasks", "lost", "refused"]
COLUMNS = ["file", "line", "text", "peak_bytes", "seconds", *_SUMMED, "guessed", "overflow_bytes", "overflow_seconds"]
_SHOWN, _MOST_SHOWN = ["key", "worker", "start", "stop", "need_bytes", "status"], 12
# Peaks within this factor count as the same.
_ALIKE = 1.02


def lines(run: Evidence) -> pd.DataFrame:
    """A line that makes tasks counts all that they do. A line inside a function counts its own part again."""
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
    # A line's peak, and whether it is a guess, are those of its hungriest task.
    rows = rows.dropna(subset="at").sort_values(["peak_bytes", "guessed"], ascending=[False, True])
    by_line = rows.groupby("at")
    table = by_line[["peak_bytes", "guessed", "inside"]].first().join(by_line[["seconds", *_SUMMED]].sum())
    table["overflow_bytes"] = by_line["overflow_bytes"].max().fillna(0).astype("int64")
    table["overflow_seconds"] = by_line["overflow_seconds"].sum()
    # Attempts of one task differ a little, and one that held the GIL is seen only on a later line.
    certain = table.index.isin(tasks.loc[~tasks["rose_guessed"].astype("boolean").fillna(True), "rose_at"])
    table["weight"] = table["peak_bytes"].mask(certain, table["peak_bytes"] * _ALIKE)
    table = table.sort_values(["weight", "inside", "seconds"], ascending=False).reset_index()
    places = table["at"].str.rpartition(":")
    table = table.assign(file=places[0], line=places[2].astype(int), text=table["at"].map(run.texts.get))
    table["guessed"] = table["guessed"].fillna(True)
    return table[COLUMNS].astype(dict.fromkeys(_SUMMED, "int64") | {"guessed": bool})


def lines_with_tasks(run: Evidence) -> pd.DataFrame:
    """With ``shown``: as JSON, the hungriest attempts that each line made or was seen in."""
    table = lines(run)
    if table.empty:
        return table
    tasks = run.tasks
    seen = run.table("spots").astype({"key": "str"}).drop(columns="seconds").rename(columns={"made_at": "part_at"})
    seen = seen.merge(tasks[_SHOWN].astype({"key": "str"}), on=["key", "start"])
    ways = ((tasks, "made_at"), (tasks, "rose_at"), (seen, "part_at"), (seen, "ran_at"))
    each = pd.concat([rows[_SHOWN].assign(at=rows[column].astype(object)) for rows, column in ways]).dropna(subset="at")
    # An attempt that was lost had not shown all that it needed, and matters most.
    each = each.assign(lost=each["status"] == TaskStatus.LOST).sort_values(["lost", "need_bytes"], ascending=False)
    each = each.groupby("at").head(len(ways) * _MOST_SHOWN).drop_duplicates()
    shown = {at: rows[_SHOWN].head(_MOST_SHOWN).to_json(orient="values") for at, rows in each.groupby("at")}
    return table.assign(shown=[shown[f"{file}:{line}"] for file, line in table[["file", "line"]].to_numpy()])


def _spilled(run: Evidence) -> pd.Series[float]:
    """For each attempt, how much of its result was written to disk, as often as it was."""
    written = run.table("spills").groupby("key")["bytes"].sum()
    return run.tasks["key"].map(written).fillna(0).mask(run.tasks["key"].duplicated(keep="last"), 0)


def _traffic(run: Evidence) -> pd.Series[float]:
    """The inputs that each attempt had fetched. A P2P shuffle's sending tasks share the rest, by their time."""
    tasks, transfers, names = run.tasks, run.table("transfers"), run.workers["worker"]
    fetched = tasks["fetched_bytes"].fillna(0)
    sending = (tasks["stop"] - tasks["start"]) * tasks["prefix"].str.contains(r"(?:shuffle|join|rechunk)[-_]transfer")
    if not sending.sum():
        return fetched
    total = transfers.loc[transfers["source"].isin(names) & transfers["target"].isin(names), "bytes"].sum()
    traffic: pd.Series[float] = fetched + max(0, total - fetched.sum()) * sending / sending.sum()
    return traffic

"""Divides what a run's workers reserved among its users and lines, hour by hour.

A worker reserves its threads and its memory limit for as long as it is there. Every reserved thread-second is exactly
one of ``PARTS``. A task reserves its thread, and that thread's share of the limit, or what it used if that is more.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from dask.utils import key_split

from dask_ballast.mapping.strategies.strategy import Reason
from dask_ballast.store.enums import Cause, EventKind, TaskStatus
from dask_ballast.store.texts import from_json

HOUR, _INSTANT = 3600, 1e-6
IDLE, UNKNOWN = "(idle)", "(unknown)"
OWNERS = ["user", "client", "span", "line"]
PARTS = [f"{part}_core_seconds" for part in ("useful", "lost", "moving", "waiting", "idle")]
TOTALS = ["reserved_core_seconds", "used_core_seconds", "reserved_byte_seconds", "used_byte_seconds"]
AMOUNTS = [*TOTALS, *PARTS, "overhead_core_seconds", "tasks"]
# Columns that describe the whole run, and are repeated in each of its rows.
SHAPE = ["workers", "limit_bytes", "peak_worker_bytes"]
COLUMNS = ["run", "experiment", "start", "stop", *OWNERS, *AMOUNTS, *SHAPE]

_Table = Callable[[str], pd.DataFrame]


def account(run_id: str, info: Mapping[str, Any], table: _Table) -> pd.DataFrame:
    """A row for each hour and owner, and one per hour for capacity that no task used. Times are Unix times."""
    samples, events = table("samples"), table("events")
    origin = info.get("origin", info["started"])
    end = info.get("recorded_seconds") or (float(samples["time"].max()) if len(samples) else 0.0)
    lives = _lives(table("workers"), events, end)
    tasks = _charges(_attempts(table("tasks"), events, end), lives, events, info)
    users = tasks["user"].unique()
    # The only user of a private cluster is also charged with its idle time.
    alone = len(users) == 1 and not info.get("settings", {}).get("site")
    idle = dict.fromkeys(OWNERS, IDLE) | ({"user": users[0]} if alone else {})
    edges = np.unique(np.r_[0, np.arange((origin // HOUR + 1) * HOUR - origin, end, HOUR), max(end, _INSTANT)])
    process, paused = _process_usage(samples), _paused_thread_seconds(events, lives)
    rows = []
    for start, stop in pairwise(edges):
        of_process = process[(process["time"] > start) & ((process["time"] <= stop) | (stop == edges[-1]))].sum()
        hour = _hour(tasks, lives, of_process, paused * (stop - start) / edges[-1], idle, start, stop)
        rows.append(hour.assign(start=origin + start, stop=origin + stop))
    limits = lives.drop_duplicates("worker")["limit_bytes"]
    peak = (samples[["rss_bytes", "peak_rss_bytes"]].max(axis=1) + samples["peak_overflow_bytes"].fillna(0)).max()
    shape = {"workers": len(limits), "limit_bytes": limits.mean(), "peak_worker_bytes": peak}
    return pd.concat(rows, ignore_index=True).assign(run=run_id, experiment=info.get("experiment"), **shape)[COLUMNS]


def _lives(workers: pd.DataFrame, events: pd.DataFrame, end: float) -> pd.DataFrame:
    """A row per worker process, from when it joined until it left or the run ended."""
    left = events[events["kind"].isin(list(Cause))]
    times = {name: sorted(worker_times) for name, worker_times in left.groupby("worker")["time"]}
    stops = [
        next((time for time in times.get(name, ()) if time >= joined), end)
        for name, joined in zip(workers["worker"], workers["joined"], strict=True)
    ]
    limits = workers["memory_limit_bytes"].astype(float).fillna(0)
    return workers.assign(start=workers["joined"], stop=np.minimum(stops, end), limit_bytes=limits)


def _attempts(tasks: pd.DataFrame, events: pd.DataFrame, end: float) -> pd.DataFrame:
    """The attempts, including those still running when the preload started its next run.

    Each is clipped to the run but keeps a positive duration, so that it is counted.
    """
    continued = [
        (facts := from_json(text))
        | {"key": key, "prefix": key_split(key), "worker": worker, "start": time - facts["seconds"], "stop": time}
        for time, worker, key, text in events.loc[
            events["kind"] == EventKind.CONTINUED, ["time", "worker", "task", "facts"]
        ].to_numpy()
    ]
    tasks = tasks.assign(tasks=1.0)
    if continued:
        unfinished = pd.DataFrame(continued).assign(status=TaskStatus.OK.value, input_bytes=0, tasks=0.0)
        tasks = pd.concat([tasks, unfinished], ignore_index=True)
    stop = tasks["stop"].clip(_INSTANT, max(end, _INSTANT))
    return tasks.assign(start=tasks["start"].clip(0, stop - _INSTANT), stop=stop)


def _charges(tasks: pd.DataFrame, lives: pd.DataFrame, events: pd.DataFrame, info: Mapping[str, Any]) -> pd.DataFrame:
    """The resources that each attempt used, and the idle thread time spent fetching or waiting for it."""
    seconds = tasks["stop"] - tasks["start"]
    overflow = np.minimum(tasks["overflow_seconds"].fillna(0), seconds)
    # If one call computes a key twice, the first result was lost with its worker, so one attempt is lost work.
    good = tasks["status"] == TaskStatus.OK
    useful = good & ~tasks[["key", "call"]].assign(good=good).duplicated()
    workers = lives.drop_duplicates("worker", keep="last").set_index("worker")
    share = tasks["worker"].map(workers["limit_bytes"] / workers["threads"]).astype(float).fillna(0)
    line = tasks["rose_at"].astype(object).where(tasks["rose_at"].notna(), tasks["made_at"])
    charges = {
        **{name: tasks[name].astype(object).fillna(UNKNOWN if name != "span" else "") for name in OWNERS[:3]},
        "line": line.where(line.notna(), "(" + tasks["prefix"].astype(object) + ")"),
        "start": tasks["start"],
        "stop": tasks["stop"],
        "useful_core_seconds": (seconds - overflow) * useful,
        "lost_core_seconds": (seconds - overflow) * ~useful,
        "overflow_seconds": overflow,
        "moving_core_seconds": tasks["transfer_seconds"].fillna(0),
        "waiting_core_seconds": _waiting_seconds(tasks, lives, events, info),
        "used_core_seconds": tasks["cpu_seconds"].fillna(0),
        "used_byte_seconds": (tasks["need_bytes"].fillna(0) + tasks["input_bytes"]) * seconds,
        "share_byte_seconds": share * seconds,
        "thread_bytes": share,
        "tasks": tasks["tasks"],
    }
    return pd.DataFrame(charges)


def _waiting_seconds(
    tasks: pd.DataFrame, lives: pd.DataFrame, events: pd.DataFrame, info: Mapping[str, Any]
) -> pd.Series[float]:
    held: dict[str, float] = {}
    for key, facts in events.loc[
        (events["kind"] == EventKind.HELD) & events["facts"].notna(), ["task", "facts"]
    ].to_numpy():
        held[key] = held.get(key, 0) + from_json(facts).get("seconds", 0)
    waiting = tasks["key"].map(held).astype(float).fillna(0).mask(tasks["key"].duplicated(), 0)
    # While placement holds a kind back for lack of memory, all idle threads count as waiting for that kind.
    for kind, reason, start, stop in info.get("wait_spans", ()):
        if reason in (Reason.ROOM, Reason.LARGER) and (of_kind := tasks["prefix"] == kind).any():
            free = _overlap(lives, start, stop) @ lives["threads"].to_numpy() - _overlap(tasks, start, stop).sum()
            waiting += of_kind * max(0, free) / of_kind.sum()
    return waiting


def _paused_thread_seconds(events: pd.DataFrame, lives: pd.DataFrame) -> float:
    total, resumed = 0.0, events[events["kind"] == EventKind.RESUMED]
    for time, worker in events.loc[events["kind"] == EventKind.PAUSED, ["time", "worker"]].to_numpy():
        for life in lives[(lives["worker"] == worker) & (lives["start"] <= time) & (lives["stop"] > time)].to_dict(
            "records"
        ):
            ends = resumed.loc[(resumed["worker"] == worker) & (resumed["time"] >= time), "time"]
            total += life["threads"] * (min([life["stop"], *ends]) - time)
    return total


def _process_usage(samples: pd.DataFrame) -> pd.DataFrame:
    """What the workers' processes used between one sample and the next."""
    steps = samples[["time", "spill_seconds"]].astype(float).groupby(samples["worker"]).diff().fillna(0)
    # A worker's first sample has no CPU figure, also after a restart.
    seconds = steps["time"] * samples["cpu_percent"].notna()
    amounts = {
        "cpu_seconds": seconds * samples["cpu_percent"].fillna(0) / 100,
        "byte_seconds": seconds * samples["rss_bytes"],
    }
    return pd.DataFrame({"time": samples["time"], "spill_seconds": steps["spill_seconds"], **amounts}).astype(float)


def _overlap(spans: pd.DataFrame, start: float, stop: float) -> np.ndarray:
    starts, stops = spans["start"].to_numpy(float), spans["stop"].to_numpy(float)
    return np.asarray(np.clip(stops, start, stop) - np.clip(starts, start, stop))


def _scale_to_fit(amounts: Any, capacity: float) -> float:
    """The factor, at most 1, that makes ``amounts`` fit ``capacity``.

    They can exceed it because seceded tasks run outside the thread pool, and estimates of waiting overlap.
    """
    return min(1.0, max(0.0, capacity) / total) if (total := float(np.sum(amounts))) > 0 else 1.0


def _hour(
    tasks: pd.DataFrame,
    lives: pd.DataFrame,
    process: pd.Series[float],
    paused: float,
    idle: dict[str, str],
    start: float,
    stop: float,
) -> pd.DataFrame:
    """Divide the capacity reserved between ``start`` and ``stop`` among the owners of tasks and ``idle``."""
    lived = _overlap(lives, start, stop)
    cores, memory = lived @ lives["threads"].to_numpy(float), lived @ lives["limit_bytes"].to_numpy(float)
    inside = _overlap(tasks, start, stop) / np.maximum((tasks["stop"] - tasks["start"]).to_numpy(float), 1e-12)
    tasks = tasks[inside > 0]
    charged = {name: tasks[name].to_numpy(float) * inside[inside > 0] for name in tasks.columns[len(OWNERS) + 2 :]}
    scale = _scale_to_fit(
        busy := charged["useful_core_seconds"] + charged["lost_core_seconds"] + charged["overflow_seconds"], cores
    )
    free = cores - scale * busy.sum()
    stalled = charged["moving_core_seconds"] + charged["waiting_core_seconds"]
    stall_scale = _scale_to_fit([stalled.sum(), process["spill_seconds"], paused], free)
    used_bytes = charged["used_byte_seconds"] * _scale_to_fit(charged["used_byte_seconds"], process["byte_seconds"])
    reserved_bytes = (
        np.maximum(charged["share_byte_seconds"], used_bytes) + stall_scale * stalled * tasks["thread_bytes"].to_numpy()
    )
    amounts = {
        "reserved_core_seconds": scale * busy + stall_scale * stalled,
        "used_core_seconds": charged["used_core_seconds"],
        "reserved_byte_seconds": reserved_bytes * _scale_to_fit(reserved_bytes, memory),
        "used_byte_seconds": used_bytes,
        "useful_core_seconds": scale * charged["useful_core_seconds"],
        "lost_core_seconds": scale * charged["lost_core_seconds"],
        "moving_core_seconds": scale * charged["overflow_seconds"] + stall_scale * charged["moving_core_seconds"],
        "waiting_core_seconds": stall_scale * charged["waiting_core_seconds"],
        "tasks": charged["tasks"],
    }
    taken = {name: values.sum() for name, values in amounts.items()}
    unowned = {
        "reserved_core_seconds": (left := max(0, cores - taken["reserved_core_seconds"])),
        "reserved_byte_seconds": max(0, memory - taken["reserved_byte_seconds"]),
        "used_byte_seconds": max(0, process["byte_seconds"] - taken["used_byte_seconds"]),
        "moving_core_seconds": stall_scale * process["spill_seconds"],
        "waiting_core_seconds": stall_scale * paused,
        "idle_core_seconds": max(0, left - stall_scale * (process["spill_seconds"] + paused)),
        "overhead_core_seconds": max(0, process["cpu_seconds"] - taken["used_core_seconds"]),
    }
    owners = {name: [*tasks[name], idle[name]] for name in OWNERS}
    columns = {name: np.append(amounts.get(name, np.zeros(len(tasks))), unowned.get(name, 0.0)) for name in AMOUNTS}
    return pd.DataFrame(owners | columns).groupby(OWNERS, as_index=False, sort=False).sum()

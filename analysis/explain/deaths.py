"""Why each worker left, and what to do about it."""

from __future__ import annotations

import json
from typing import Any

import pandas as pd

from dask_ballast.analysis.explain.forms import Death
from dask_ballast.store.enums import Cause
from dask_ballast.store.units import counted, duration, size

_NOTABLE_RESULT_BYTES = 1_000_000
_SIGKILL = -9


def departures(events: pd.DataFrame, samples: pd.DataFrame, workers: pd.DataFrame, strategy: str) -> list[Death]:
    gone = events[events["kind"].isin(list(Cause))]
    return [_departure(event, samples, workers, strategy) for event in gone.to_dict("records")]


def _departure(event: Any, samples: pd.DataFrame, workers: pd.DataFrame, strategy: str) -> Death:
    facts, worker, time = json.loads(event["facts"]), event["worker"], event["time"]
    cause = Cause(event["kind"])
    before = samples[(samples["worker"] == worker) & (samples["time"] <= time)]
    running = facts["running"]
    keys = facts["assigned_keys"] if running is None else [mark["key"] for mark in running]
    certain = running is not None and len(running) == 1
    verbs = {Cause.MEMORY_KILL: "died of memory", Cause.CRASH: "crashed", Cause.RETIRED: "was retired"}
    return Death(
        worker=worker,
        time=time,
        cause="unknown" if cause == Cause.VANISHED else cause.value,
        exit_code=facts["exit_code"],
        task=keys[0] if certain else None,
        candidates=[] if certain or cause == Cause.RETIRED else keys,
        rss_bytes=int(before["rss_bytes"].iloc[-1]) if len(before) else None,
        memory_limit_bytes=facts["memory_limit_bytes"],
        largest_results=[(key, count) for key, count in facts["largest_results"] if count >= _NOTABLE_RESULT_BYTES],
        lost_results=facts["lost_results"],
        lost_bytes=facts["lost_bytes"],
        lost_seconds=facts["lost_seconds"] + sum(time - mark["start"] for mark in running or ()),
        verdict=f"{worker} {verbs.get(cause, 'left for an unknown reason')} at {duration(time)}: {event['detail']}.",
        running=_running(cause, facts, keys, time),
        advice=_advice(cause, facts, workers, strategy),
    )


def _running(cause: Cause, facts: dict[str, Any], keys: list[str], time: float) -> str:
    running = facts["running"]
    if cause == Cause.RETIRED:
        return "no task is to blame."
    if running is None:
        return f"not known. The candidates are the tasks assigned to it: {', '.join(keys)}." if keys else "no task."
    others = facts["assigned"] - len(running)
    waiting = f" {counted(others, 'other task')} only waited there." if others > 0 else ""
    if len(running) == 1:
        mark = running[0]
        since = f"for {duration(max(0, time - mark['start']))}, having started at {size(mark['rss_bytes'])}"
        return f"{mark['key']}, {since}.{waiting}"
    if running:
        return f"{len(running)} tasks at once, so all are candidates: {', '.join(keys)}.{waiting}"
    if actors := facts.get("actors"):
        return f"no task, but perhaps a method of its actors: {', '.join(actors)}.{waiting}"
    return f"no task.{waiting}"


def _advice(cause: Cause, facts: dict[str, Any], workers: pd.DataFrame, strategy: str) -> str:
    if cause == Cause.RETIRED:
        return "nothing; it was asked to leave."
    if cause == Cause.VANISHED:
        return "read the log of its host or job queue. Run workers under a nanny, which can tell the cause."
    if cause == Cause.CRASH and facts["exit_code"] == _SIGKILL:
        return "something sent SIGKILL, often the kernel's OOM killer: keep a host's limits within its memory."
    if cause == Cause.CRASH:
        return "the process ended by itself. Run the task alone, and look for a call to exit or a fault in native code."
    limit, running = facts["memory_limit_bytes"], facts["running"] or []
    larger = bool((workers["memory_limit_bytes"] > limit).any())
    place = 'use strategy="adaptive"' if strategy != "adaptive" else 'start from this run with profile="latest"'
    if not running and facts.get("actors"):
        return "an actor's methods are not measured. Declare its need with dask.annotate(memory=...) when it is made."
    if not running:
        return f"it filled up while receiving or holding data. Use smaller pieces, or {place}."
    if len(running) > 1:
        return f"together these tasks needed more than {size(limit)}. Give the worker fewer threads, or {place}."
    mark = running[0]
    if mark["other_bytes"] > limit / 3:
        return (
            f"{size(mark['other_bytes'])} was in use for other things when the task began. Hold less there, or {place}."
        )
    need = f"the task needs more than the {size(max(0, 0.95 * limit - mark['rss_bytes']))} that was free."
    if not larger:
        return f"{need} No worker is larger: split the task, or raise the limit."
    return f"{need} To send it to a larger worker, {place}, or declare its need with dask.annotate(memory=...)."

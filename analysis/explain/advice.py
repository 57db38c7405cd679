"""Suggests a change when tasks did not fit their worker. Each rule returns None unless the run matches it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from dask_ballast.analysis.explain.evidence import NOTABLE_BYTES, Evidence, Record, known
from dask_ballast.store.enums import EventKind, TaskStatus
from dask_ballast.store.units import counted, size

# Advice aims at this share of the limit, which leaves room for results and transfers.
_TARGET_SHARE = 0.75
_OUTLIER_FACTOR = 5
# A task that did not finish needed more than was measured, so advice assumes this many times as much.
_UNMEASURED_FACTOR = 2
# Data embedded in task definitions is reported from this total size and this number of tasks.
_CARRIED_BYTES, _CARRIED_TASKS = 50_000_000, 4


@dataclass(frozen=True)
class MemoryShortage:
    """A worker that ran out of memory, and the tasks involved."""

    limit_bytes: float
    threads: int
    # The attempts that used the memory, largest first, and the tasks whose inputs were being fetched.
    culprits: Sequence[Record]
    waiting: Sequence[Record] = ()


def advise(run: Evidence, shortage: MemoryShortage) -> str | None:
    """The first rule's advice that applies, or None if neither task size nor data size is the cause."""
    rules = (_join, _carried, _outlier, _threads, _chunks)
    return next(filter(None, (rule(run, shortage) for rule in rules)), None)


def carried(run: Evidence) -> list[tuple[float, str, str | None]]:
    """The total bytes, the advice and the FILE:LINE for each line that embeds large data in its tasks."""
    events = pd.DataFrame(run.facts(EventKind.CARRIED), columns=["made_at", "bytes", "tasks"])
    events = events.assign(total=events["bytes"] * events["tasks"], made_at=events["made_at"].fillna(""))
    found = []
    for at, (count, total) in events.groupby("made_at")[["tasks", "total"]].sum().iterrows():
        if count >= _CARRIED_TASKS and total >= _CARRIED_BYTES:
            text = (
                f"data of {size(total / count)} is sent with every task, {size(total)} for {count:,.0f} tasks. Scatter "
                "it once with client.scatter and pass the future, or let each task read its own part."
            )
            found.append((total, text, str(at) or None))
    return sorted(found, key=lambda entry: -entry[0])


def _join(run: Evidence, shortage: MemoryShortage) -> str | None:
    for task in (*shortage.culprits, *shortage.waiting):
        name = task["key"].lstrip("('")
        # compute() repartitions a dataframe to one partition. Match only that, and not the user's own repartition().
        asked = name.startswith("repartitiontofewer") and task.get("made_at") in set(run.table("calls")["at"].dropna())
        if (name.startswith("finalize") or asked) and task["input_bytes"] > shortage.limit_bytes / 4:
            return (
                f"compute() joins {size(task['input_bytes'])} on one worker, which needs twice that. Reduce the result "
                "first, write it with to_zarr or to_parquet, or compute its pieces from to_delayed()."
            )
    return None


def _carried(run: Evidence, shortage: MemoryShortage) -> str | None:
    taken = sum(map(_total_bytes, shortage.culprits))
    return next((text for total, text, _ in carried(run) if total > shortage.limit_bytes / 2 > taken), None)


def _outlier(run: Evidence, shortage: MemoryShortage) -> str | None:
    for task in shortage.culprits[:1]:
        peers = _finished_peers(run, task)
        peers = peers[peers["key"] != task["key"]]
        if len(peers) < 3:
            break
        median = peers["input_bytes"].median()
        if task["input_bytes"] >= max(NOTABLE_BYTES, _OUTLIER_FACTOR * median) and median:
            return (
                f"this partition is {task['input_bytes'] / median:,.0f} times the median ({size(task['input_bytes'])} "
                f"against {size(median)}). Split it before this line, as repartition(partition_size=...) does, or "
                "spread the key that fills it."
            )
        median = (peers["input_bytes"] + peers["need_bytes"]).median()
        if _total_bytes(task) >= _OUTLIER_FACTOR * median and median >= NOTABLE_BYTES / 16:
            return (
                f"this task needs at least {_total_bytes(task) / median:,.0f} times the median of its kind, which is "
                f"{size(median)}. Split its part of the data, or spread the key that fills it."
            )
    return None


def _threads(run: Evidence, shortage: MemoryShortage) -> str | None:
    if len(shortage.culprits) < 2:
        return None
    count, (task_bytes, measured) = len(shortage.culprits), _need(run, shortage.culprits[0])
    if not measured:
        taken = size(sum(map(_total_bytes, shortage.culprits)))
        return f"{count} tasks at once needed more than {taken}, and none of that size finished: use 1 thread a worker."
    if task_bytes > shortage.limit_bytes - run.idle_bytes:
        return None
    fitting = min(count - 1, max(1, int(_room_bytes(run, shortage) // task_bytes)))
    return (
        f"one such task needs {size(task_bytes)} with its inputs, so {shortage.threads} threads need "
        f"{size(task_bytes * shortage.threads)}: use {counted(fitting, 'thread')} a worker."
    )


def _chunks(run: Evidence, shortage: MemoryShortage) -> str | None:
    for task in shortage.culprits[:1]:
        task_bytes, measured = _need(run, task)
        # The task of a one-chunk collection is fused with its finalize task, so its key is not a tuple.
        chunked = task["key"].startswith("(") or "-finalize" in task["key"]
        if not chunked or task_bytes < _room_bytes(run, shortage) / 2:
            break
        times = math.ceil(
            task_bytes * shortage.threads * (1 if measured else _UNMEASURED_FACTOR) / _room_bytes(run, shortage)
        )
        times, verb = max(2, times), "use" if measured else "try"
        need = size(task_bytes) if measured else f"more than {size(task_bytes)}"
        if (chunk := task["input_bytes"]) >= NOTABLE_BYTES / 16:
            return f"chunks of {size(chunk)} need {need} each; {verb} at most {size(chunk / times)}."
        return f"its chunks need {need} each; {verb} chunks at least {times} times smaller."
    return None


def _finished_peers(run: Evidence, task: Record) -> pd.DataFrame:
    tasks = run.tasks
    return tasks[(tasks["layer"] == task.get("layer")) & (tasks["status"] == TaskStatus.OK)]


def _total_bytes(task: Record) -> float:
    return float(task["input_bytes"] + (task["need_bytes"] if known(task.get("need_bytes")) else 0))


def _need(run: Evidence, task: Record) -> tuple[float, bool]:
    """The memory that such a task needs, including inputs, and whether that is a full measurement.

    It is only a lower bound unless a task of about this size finished.
    """
    peers = _finished_peers(run, task)
    most = (peers["input_bytes"] + peers["need_bytes"]).max()
    return (float(most), True) if known(most) and most >= 0.9 * _total_bytes(task) else (_total_bytes(task), False)


def _room_bytes(run: Evidence, shortage: MemoryShortage) -> float:
    return max(_TARGET_SHARE * shortage.limit_bytes - run.idle_bytes, shortage.limit_bytes / 10)

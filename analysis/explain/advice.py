"""What to change when tasks did not fit their worker. Each rule says nothing unless the run shows its case."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from dask_ballast.analysis.explain.evidence import NOTABLE_BYTES, Evidence, Record, known
from dask_ballast.store.enums import EventKind, TaskStatus
from dask_ballast.store.units import counted, size

# Advice aims at this share of the limit, which leaves room for results and transfers.
_COMFORTABLE = 0.75
_OUTLIER = 5
# A task that was cut off wanted more than it got. Advice then allows for this many times as much.
_UNSEEN = 2
_CARRIED_BYTES, _CARRIERS = 50_000_000, 4


@dataclass(frozen=True)
class Trouble:
    limit_bytes: float
    threads: int
    # The attempts that took the memory, hungriest first, and the tasks whose inputs were being gathered.
    culprits: Sequence[Record]
    waiting: Sequence[Record] = ()


def advise(run: Evidence, trouble: Trouble) -> str | None:
    """The change that the run's numbers support, if the size of the tasks or of their data is to blame."""
    rules = (_join, _carried, _outlier, _threads, _chunks)
    return next(filter(None, (rule(run, trouble) for rule in rules)), None)


def carried(run: Evidence) -> list[tuple[float, str, str | None]]:
    """For each line whose tasks hold much data in their definitions: the bytes, the advice, and the line."""
    events = pd.DataFrame(run.facts(EventKind.CARRIED), columns=["made_at", "bytes", "tasks"])
    events = events.assign(total=events["bytes"] * events["tasks"], made_at=events["made_at"].fillna(""))
    found = []
    for at, (count, total) in events.groupby("made_at")[["tasks", "total"]].sum().iterrows():
        if count >= _CARRIERS and total >= _CARRIED_BYTES:
            text = (
                f"data of {size(total / count)} is sent with every task, {size(total)} for {count:,.0f} tasks. Scatter "
                "it once with client.scatter and pass the future, or let each task read its own part."
            )
            found.append((total, text, str(at) or None))
    return sorted(found, key=lambda each: -each[0])


def _join(run: Evidence, trouble: Trouble) -> str | None:
    for task in (*trouble.culprits, *trouble.waiting):
        name = task["key"].lstrip("('")
        # A dataframe is computed by making one partition of it, which the user may also ask for.
        asked = name.startswith("repartitiontofewer") and task.get("made_at") in set(run.table("calls")["at"].dropna())
        if (name.startswith("finalize") or asked) and task["input_bytes"] > trouble.limit_bytes / 4:
            return (
                f"compute() joins {size(task['input_bytes'])} on one worker, which needs twice that. Reduce the result "
                "first, write it with to_zarr or to_parquet, or compute its pieces from to_delayed()."
            )
    return None


def _carried(run: Evidence, trouble: Trouble) -> str | None:
    taken = sum(map(_whole, trouble.culprits))
    return next((text for total, text, _ in carried(run) if total > trouble.limit_bytes / 2 > taken), None)


def _outlier(run: Evidence, trouble: Trouble) -> str | None:
    for task in trouble.culprits[:1]:
        peers = _finished(run, task)
        peers = peers[peers["key"] != task["key"]]
        if len(peers) < 3:
            break
        median = peers["input_bytes"].median()
        if task["input_bytes"] >= max(NOTABLE_BYTES, _OUTLIER * median) and median:
            return (
                f"this partition is {task['input_bytes'] / median:,.0f} times the median ({size(task['input_bytes'])} "
                f"against {size(median)}). Split it before this line, as repartition(partition_size=...) does, or "
                "spread the key that fills it."
            )
        median = (peers["input_bytes"] + peers["need_bytes"]).median()
        if _whole(task) >= _OUTLIER * median and median >= NOTABLE_BYTES / 16:
            return (
                f"this task needs at least {_whole(task) / median:,.0f} times the median of its kind, which is "
                f"{size(median)}. Split its part of the data, or spread the key that fills it."
            )
    return None


def _threads(run: Evidence, trouble: Trouble) -> str | None:
    if len(trouble.culprits) < 2:
        return None
    count, (each, measured) = len(trouble.culprits), _need(run, trouble.culprits[0])
    if not measured:
        taken = size(sum(map(_whole, trouble.culprits)))
        return f"{count} tasks at once needed more than {taken}, and none of that size finished: use 1 thread a worker."
    if each > trouble.limit_bytes - run.idle_bytes:
        return None
    fitting = min(count - 1, max(1, int(_room_bytes(run, trouble) // each)))
    return (
        f"one such task needs {size(each)} with its inputs, so {trouble.threads} threads need "
        f"{size(each * trouble.threads)}: use {counted(fitting, 'thread')} a worker."
    )


def _chunks(run: Evidence, trouble: Trouble) -> str | None:
    for task in trouble.culprits[:1]:
        each, measured = _need(run, task)
        # A collection of one chunk is fused with the task that hands it over.
        chunked = task["key"].startswith("(") or "-finalize" in task["key"]
        if not chunked or each < _room_bytes(run, trouble) / 2:
            break
        times = math.ceil(each * trouble.threads * (1 if measured else _UNSEEN) / _room_bytes(run, trouble))
        times, verb = max(2, times), "use" if measured else "try"
        need = size(each) if measured else f"more than {size(each)}"
        if (chunk := task["input_bytes"]) >= NOTABLE_BYTES / 16:
            return f"chunks of {size(chunk)} need {need} each; {verb} at most {size(chunk / times)}."
        return f"its chunks need {need} each; {verb} chunks at least {times} times smaller."
    return None


def _finished(run: Evidence, task: Record) -> pd.DataFrame:
    tasks = run.tasks
    return tasks[(tasks["layer"] == task.get("layer")) & (tasks["status"] == TaskStatus.OK)]


def _whole(task: Record) -> float:
    return float(task["input_bytes"] + (task["need_bytes"] if known(task.get("need_bytes")) else 0))


def _need(run: Evidence, task: Record) -> tuple[float, bool]:
    """With its inputs; and whether a task as large finished, without which it is only a lower bound."""
    peers = _finished(run, task)
    most = (peers["input_bytes"] + peers["need_bytes"]).max()
    return (float(most), True) if known(most) and most >= 0.9 * _whole(task) else (_whole(task), False)


def _room_bytes(run: Evidence, trouble: Trouble) -> float:
    return max(_COMFORTABLE * trouble.limit_bytes - run.idle_bytes, trouble.limit_bytes / 10)

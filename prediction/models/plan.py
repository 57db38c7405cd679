"""A recorded job as its client submitted it, with each task's time and memory, ready to replay."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd
from dask.utils import key_split

from dask_ballast.analysis.runs import Run
from dask_ballast.prediction.models.measures import Measures, measure
from dask_ballast.prediction.simulator.costs import Costs
from dask_ballast.store.errors import BallastError
from dask_ballast.store.reader import read_submissions

BARRIER = "shuffle-barrier"


class Takes(NamedTuple):
    cpu_seconds: float = 0.0
    blocked_seconds: float = 0.0
    helper_seconds: float = 0.0
    gil_share: float = 0.0
    output_bytes: float = 0
    viewed_bytes: float = 0
    need_bytes: float = 0
    leftover_bytes: float = 0
    leak_bytes: float = 0
    # What it sends into a P2P shuffle, to its own worker too.
    shuffled_bytes: float = 0


class Planned(NamedTuple):
    number: int
    key: str
    prefix: str
    needs: list[int]
    priority: tuple[float, ...]
    # As ``monitor/recording/submissions.py`` writes them.
    notes: dict[str, Any]
    takes: Takes
    # When it ended in the recorded run.
    stop: float


class Wave(NamedTuple):
    """One submission: its tasks, the results that the client wants, and those that it releases once they are used."""

    time: float
    tasks: list[Planned]
    wants: list[int]
    lets_go: list[int]


@dataclass(frozen=True)
class ReplayPlan:
    # The last is the end of the run, and submits nothing.
    waves: list[Wave]
    measures: Measures
    workers: list[str]
    finished: bool
    # Multiplies the client's own time between the waves.
    client_factor: float = 1.0

    @property
    def tasks(self) -> list[Planned]:
        return [task for wave in self.waves for task in wave.tasks]


def plan_of(run: Run, idle_bytes: int, costs: Costs) -> ReplayPlan:
    submissions = read_submissions(run.path)
    submitted = [time for time, graph in submissions if "wants" in graph]
    if not submitted or run.tasks.empty:
        raise BallastError(f"run {run.run_id} ran no tasks; record a job, and predict from that")
    measures, figures = measure(run, idle_bytes, costs, submitted[0]), run.info.get("figures", {})
    workers = sorted(set(run.workers["worker"]), key=lambda name: (len(name), name))
    attempts = _Attempts(measures.tasks)
    waves: list[Wave] = []
    entries: list[Any] = []
    for time, graph in submissions:
        entries += graph.get("tasks", ())
        if waves:
            waves[-1].lets_go.extend(graph.get("spent", ()))
        if "wants" in graph:
            tasks = [attempts.planned(time, *entry) for entry in entries]
            waves.append(Wave(time, tasks, graph["wants"], graph.get("dropped", [])))
            entries = []
    shuffled = (figures.get("network_bytes") or 0) - measures.tasks["fetched_bytes"].sum(min_count=1)
    is_known = len(workers) > 1 and not figures.get("worker_deaths") and shuffled > 0
    _size_shuffles(waves, shuffled * len(workers) / (len(workers) - 1) if is_known else None)
    end = Wave(float(figures.get("seconds") or run.samples["time"].max()), [], [], [])
    return ReplayPlan([*waves, end], measures, workers, run.status in ("ok", "wrong"))


class _Attempts:
    def __init__(self, tasks: pd.DataFrame) -> None:
        good, names = tasks[tasks["status"] == "ok"], list(Takes._fields[:-1])
        self._prefixes = dict(zip(tasks["key"], tasks["prefix"], strict=True))
        self._by_key: defaultdict[str, list[tuple[float, Takes]]] = defaultdict(list)
        for key, stop, *takes in zip(*(good[name].tolist() for name in ("key", "stop", *names)), strict=True):
            self._by_key[key].append((stop, Takes(*takes)))
        # A task that never finished is like those of its kind that did, or else like those that were lost.
        typical = good.groupby("prefix")[names].median().combine_first(tasks.groupby("prefix")[names].max())
        self._typical = {row[0]: Takes(*row[1:]) for row in typical[names].itertuples()}

    def planned(self, time: float, number: int, key: str, needs: list[int], priority: Any, notes: Any) -> Planned:
        prefix = self._prefixes.get(key) or key_split(key)
        typical = (math.inf, self._typical.get(prefix, Takes()))
        stop, takes = next((each for each in self._by_key.get(key, ()) if each[0] >= time), typical)
        takes = Takes(output_bytes=notes["held"]) if "held" in notes else takes
        return Planned(number, key, prefix, needs, tuple(priority or ()), notes, takes, stop)


def _size_shuffles(waves: list[Wave], measured_bytes: float | None) -> None:
    """Estimate each sender's bytes from its input, or its need if it is fused, and scale to the measured total."""
    tasks = {task.number: task for wave in waves for task in wave.tasks}
    sizes = {}
    for sender in (tasks[n] for task in tasks.values() if task.prefix == BARRIER for n in task.needs if n in tasks):
        inputs = sum(tasks[number].takes.output_bytes for number in sender.needs if number in tasks)
        sizes[sender.number] = max(1, inputs or sender.takes.need_bytes / 2)
    factor = measured_bytes / sum(sizes.values()) if measured_bytes and sizes else 1.0
    for wave in waves if sizes else ():
        for at, task in enumerate(wave.tasks):
            if task.number in sizes:
                wave.tasks[at] = task._replace(takes=task.takes._replace(shuffled_bytes=factor * sizes[task.number]))

"""What each recorded attempt would take on any worker: without what it owed to its company or to being the first."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from dask_ballast.analysis.runs import Run
from dask_ballast.prediction.models.recorded import own_times
from dask_ballast.prediction.simulator.costs import Costs

# Leftover memory and import time below these are noise.
_LEAST_LEFTOVER_BYTES, _LEAST_ONCE_SECONDS = 32 * 2**20, 0.1
# How long a thread holds the GIL before it must offer it, and the least wait for it that tells a kind's share.
_SWITCH_SECONDS, _LEAST_WAIT_SECONDS = 0.005, 0.05
_LEAK_QUARTERS = 4


@dataclass(frozen=True)
class Measures:
    # Every attempt, with a column for each field of ``Takes`` that can be measured.
    tasks: pd.DataFrame
    # What the run spent on first imports and on compiling.
    once_seconds: float
    # The mean share of its need that a running task holds.
    held_share: float


class _Timeline:
    """The spans between the moments at which any of these tasks starts or ends."""

    def __init__(self, tasks: pd.DataFrame) -> None:
        self.times, self._at = np.unique(np.r_[tasks["start"], tasks["start"] + tasks["seconds"]], return_inverse=True)
        self.widths, self._seconds = np.diff(self.times), tasks["seconds"].to_numpy()

    def in_each_span(self, of_tasks: np.ndarray) -> np.ndarray:
        """The sum over the tasks that run then."""
        return np.bincount(self._at, np.r_[of_tasks, -of_tasks]).cumsum()[:-1]

    def in_each_task(self, of_spans: np.ndarray) -> np.ndarray:
        """The sum over the spans in which it runs."""
        (first, last), sums = self._at.reshape(2, -1), np.r_[0, np.cumsum(of_spans)]
        return np.asarray(sums[last] - sums[first])

    def beside(self, of_tasks: np.ndarray) -> np.ndarray:
        """For each task, the mean over its time of the sum over the others that run then."""
        return np.asarray(self.in_each_task(self.in_each_span(of_tasks) * self.widths) / self._seconds - of_tasks)


def base_bytes(samples: pd.DataFrame, tasks: pd.DataFrame) -> int:
    """What a worker held besides results and tasks, once the job's libraries were loaded."""
    unmanaged, imports = samples["rss_bytes"] - samples["managed_bytes"], tasks["imported"].astype("boolean")
    loaded = tasks["stop"].where(imports.fillna(~tasks.duplicated("worker")), tasks["start"].min())
    loaded = loaded.groupby(tasks["worker"]).max()
    later = unmanaged[samples["time"] >= samples["worker"].map(loaded).astype(float)].groupby(samples["worker"])
    # Where peaks fill nearly all the time, no sample shows a worker at rest, but the moment before a task does.
    before = (tasks["peak_rss_bytes"] - tasks["peak_bytes"])[tasks["start"] >= tasks["worker"].map(loaded)]
    least = pd.concat([later.min(), before.groupby(tasks["worker"]).min()]).groupby(level=0).min().median()
    # Results that overstate their sizes make it seem less than the worker began with.
    return int(np.fmax(least, max(0, unmanaged.groupby(samples["worker"]).first().median())))


def measure(run: Run, idle_bytes: int, costs: Costs, first_submission: float) -> Measures:
    tasks, samples = own_times(run.tasks), run.samples
    tasks["seconds"] = (tasks["stop"] - tasks["start"]).clip(lower=1e-6)
    # A task that finished cannot have needed more than its process had.
    room = (tasks["peak_rss_bytes"] - idle_bytes - tasks["input_bytes"]).clip(lower=tasks["peak_bytes"].fillna(0))
    room += tasks[["child_bytes", "overflow_bytes"]].sum(axis=1)
    tasks["need_bytes"] = tasks["need_bytes"].clip(upper=room.where(tasks["status"] == "ok"))
    # Only an exact need that is less than the output shows that output to be a view.
    inexact = run.tasks["need_bytes"].isna() | tasks["need_estimated"].astype("boolean").fillna(True)
    tasks["viewed_bytes"] = (tasks["output_bytes"] - tasks["need_bytes"]).clip(lower=0).mask(inexact, 0)
    tasks = _with_neighbours(tasks, samples, costs, run.info.get("figures", {}).get("network_bytes") or 0)
    # The simulator adds this again where a task overflows.
    overflow_cost = tasks["overflow_bytes"].fillna(0) * costs.overflow_seconds
    tasks["cpu_seconds"] -= np.fmin(overflow_cost, tasks["cpu_seconds"] / 2)
    cores = run.info["machine"]["cores"] if run.workers["host"].nunique() == 1 else np.inf
    once = _take_out_first_times(tasks, max(1, tasks["worker"].nunique() / cores))
    lead = tasks["start"].min() - first_submission - len(tasks) * (costs.graph_seconds + costs.scheduler_seconds / 10)
    resting = _resting_bytes(tasks, samples) - idle_bytes
    tasks["leak_bytes"] = _leaks(tasks, resting, run.workers)
    leftover = (resting - tasks["beside_bytes"]).where((tasks["status"] == "ok") & (tasks["leak_bytes"] == 0))
    # Allocators have kept nothing at first.
    so_far = leftover[tasks["stop"].sort_values().index].fillna(0).groupby(tasks["worker"]).cummax().sort_index()
    usual = leftover.groupby(tasks["prefix"]).transform("median").clip(upper=so_far)
    tasks["leftover_bytes"] = usual.where(usual > _LEAST_LEFTOVER_BYTES, 0)
    return Measures(tasks, once + lead * (lead > _LEAST_ONCE_SECONDS), _held_share(tasks, samples, idle_bytes))


def _with_neighbours(tasks: pd.DataFrame, samples: pd.DataFrame, costs: Costs, network_bytes: float) -> pd.DataFrame:
    """Add what ran beside each task: libraries' threads and other tasks' needs. Remove its waits for the GIL."""
    helped, beside, others, busy = np.zeros((4, len(tasks)))
    for worker, rows in tasks.groupby("worker").indices.items():
        own, its = tasks.iloc[rows], samples[samples["worker"] == worker]
        line, ones = _Timeline(own), np.ones(len(own))
        awake = (1 - own["blocked_seconds"] / own["seconds"]).clip(0, 1)
        running, computing = map(line.in_each_span, np.array([ones, own["cpu_seconds"] / own["seconds"]], float))
        others[rows], busy[rows], beside[rows] = map(line.beside, np.array([ones, awake, own["need_bytes"]], float))
        if len(its):
            process = (its["cpu_percent"].fillna(0) / 100 * its["time"].diff().fillna(0)).cumsum()
            spent = np.diff(np.interp(line.times, its["time"], process - its["spill_seconds"].fillna(0)))
            rest = spent - (computing + costs.idle_seconds) * line.widths
            helped[rows] = line.in_each_task(rest / running.clip(min=1))
    # Samples are coarser than most tasks, so only a kind's sum is believed.
    sums = tasks.assign(helped=helped).groupby("prefix")[["helped", "seconds"]].transform("sum")
    helper = (tasks["seconds"] * sums["helped"] / sums["seconds"]).clip(lower=0)
    charged = len(tasks) * costs.worker_seconds + 1.5 * network_bytes * costs.byte_seconds
    helper *= max(0.0, 1 - charged / max(helper.sum(), 1e-9))
    # The wait if all CPU time held the GIL: as in any queue, it grows with the others' load, up to a turn for each.
    most = np.minimum(others, busy / (1 - busy).clip(1e-9)).clip(0) * (tasks["cpu_seconds"] + _SWITCH_SECONDS)
    blocked = (tasks["blocked_seconds"] - helper).clip(lower=0)
    # The median, since a busy host makes a few tasks wait for a GIL whose holder has no core.
    usual = (np.minimum(blocked, most) / most).where(most > _SWITCH_SECONDS / 10).groupby(tasks["prefix"])
    chances = most.groupby(tasks["prefix"]).transform("sum")
    # A thread waits only where both it and another want the GIL.
    held = np.sqrt(usual.transform("median").fillna(0) * chances / (chances + _LEAST_WAIT_SECONDS))
    blocked = (blocked - most).clip(lower=0)
    return tasks.assign(helper_seconds=helper, blocked_seconds=blocked, beside_bytes=beside, gil_share=held)


def _take_out_first_times(tasks: pd.DataFrame, sharing: float) -> float:
    """Give attempts that imported modules the median times of their kind. Returns the time removed per worker.

    One thread imports while the others wait for it, and ``sharing`` workers do so on each core.
    """
    first = tasks["start"] <= tasks.groupby(["worker", "prefix"])["stop"].transform("min")
    first &= tasks["imported"].astype("boolean").fillna(True).astype(bool)
    names = ["cpu_seconds", "blocked_seconds", "helper_seconds"]
    alike = [tasks["prefix"], np.log2(tasks["input_bytes"] + tasks["need_bytes"] + 2**24).round()]
    own = tasks[names].assign(whole=tasks[names[:2]].sum(axis=1))
    later = own.where(~first).groupby(alike)
    usual = later.transform("median")
    slow = first & (own["whole"] - later["whole"].transform("max") > _LEAST_ONCE_SECONDS)
    saved = (own - usual)[slow].groupby([tasks["worker"], tasks["prefix"]])
    tasks.loc[slow, names] = usual.loc[slow, names]
    seconds = sharing * saved["cpu_seconds"].max().clip(lower=0) + saved["blocked_seconds"].min().clip(lower=0)
    return float(seconds.sum() / tasks["worker"].nunique())


def _resting_bytes(tasks: pd.DataFrame, samples: pd.DataFrame) -> pd.Series[float]:
    """The process at each task's peak, without that task's own memory and without results."""
    managed = samples[["time", "worker", "managed_bytes"]].sort_values("time")
    # A sample may be too old to show the inputs, or too new to show the results that were there.
    held = [
        pd.merge_asof(
            tasks[["start", "worker"]], managed, left_on="start", right_on="time", by="worker", direction=direction
        )["managed_bytes"].to_numpy(float)
        for direction in ("backward", "forward")
    ]
    results = np.fmax.reduce([*held, tasks["input_bytes"].to_numpy(float)])
    resting: pd.Series[float] = tasks["peak_rss_bytes"] - tasks[["need_bytes", "output_bytes"]].max(axis=1) - results
    return resting


def _leaks(tasks: pd.DataFrame, resting: pd.Series[float], workers: pd.DataFrame) -> pd.Series[float]:
    """Each task's leak, if every worker's idle memory rose steadily until its first restart. It is a share of need."""
    ends = workers[workers["incarnation"] == 1].set_index("worker")["joined"]
    shares = []
    for worker, own in tasks.groupby("worker"):
        own = own[own["start"] < ends.get(worker, np.inf)]
        if len(own) >= 2 * _LEAK_QUARTERS:
            quarters = np.arange(len(own)) * _LEAK_QUARTERS // len(own)
            rises = resting[own.index].groupby(quarters).min().diff().dropna()
            steady = len(rises) and rises.min() > max(_LEAST_LEFTOVER_BYTES / 2, rises.max() / 3)
            taken = own.loc[quarters < _LEAK_QUARTERS - 1, "need_bytes"].sum()
            shares.append(min(1.0, rises.sum() / max(1, taken)) if steady else 0.0)
    return tasks["need_bytes"] * min(shares, default=0.0)


def _held_share(tasks: pd.DataFrame, samples: pd.DataFrame, idle_bytes: int) -> float:
    above = (samples["rss_bytes"] - samples["managed_bytes"] - idle_bytes).clip(lower=0)
    held = (above * samples.groupby("worker")["time"].diff()).sum()
    return float(min(1.0, held / max(1.0, (tasks["need_bytes"] * tasks["seconds"]).sum())))

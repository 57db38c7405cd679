"""Splits one worker's memory over time into results, running tasks and unmanaged memory, for the dashboard."""

from __future__ import annotations

import json

import numpy as np
import pandas as pd

from dask_ballast.store.enums import DEATHS, Cause, TaskStatus


def lives(samples: pd.DataFrame, events: pd.DataFrame) -> list[pd.DataFrame]:
    """One worker's samples, split into one table for each of its processes."""
    left = events.loc[events["kind"].isin(list(Cause)) & events["worker"].isin(samples["worker"].head(1)), "time"]
    if left.empty:
        return [samples] if len(samples) else []
    samples = pd.concat([samples, last_moments(samples, events)]).sort_values("time", kind="stable")
    return [life for _, life in samples.groupby(np.searchsorted(np.sort(left), samples["time"]))]


def last_moments(samples: pd.DataFrame, events: pd.DataFrame) -> pd.DataFrame:
    """An extra sample at each death, with the RSS at which the nanny killed the worker, or else its last RSS."""
    deaths, rows = events[events["kind"].isin(DEATHS)], []
    for time, worker, facts in deaths[["time", "worker", "facts"]].itertuples(index=False):
        last = samples[(samples["worker"] == worker) & (samples["time"] <= time)].tail(1)
        killed_at = json.loads(facts).get("rss_bytes") if isinstance(facts, str) else None
        rows.append(
            last.assign(time=time, **dict.fromkeys(("rss_bytes", "memory_bytes"), killed_at) if killed_at else {})
        )
    return pd.concat(rows) if rows else samples.head(0)


def occupancy(life: pd.DataFrame, bars: pd.DataFrame, threads: int) -> dict[str, np.ndarray]:
    """The bytes of each category at each sample.

    Running tasks are charged with the growth since the worker was last idle, up to their measured peaks.
    """
    time, rss = life["time"].to_numpy(float), life["rss_bytes"].to_numpy(float)
    results = np.minimum(life["managed_bytes"].to_numpy(float), rss)  # Dask's sizes are estimates
    other = rss - results
    # The peak of a lost attempt is only a lower bound, so it does not cap the charge.
    peaks = bars["peak_bytes"].where(bars["status"] != TaskStatus.LOST).fillna(rss.max()).to_numpy(float)
    peaks = peaks * np.minimum(bars["count"].to_numpy(float), threads)
    first, last = np.searchsorted(time, bars["start"]), np.searchsorted(time, bars["stop"], "right")

    def while_running(weights: np.ndarray | None) -> np.ndarray:
        steps = np.bincount(first, weights, len(time) + 1) - np.bincount(last, weights, len(time) + 1)
        return steps.cumsum()[:-1]

    idle = pd.Series(np.where(while_running(None) == 0, other, np.nan)).ffill().fillna(other.min()).to_numpy()
    tasks = np.clip(other - idle, 0, np.maximum(0, while_running(peaks)))
    spilled, overflowed = (np.nan_to_num(life[name].to_numpy(float)) for name in ("spilled_bytes", "overflow_bytes"))
    in_memory = {"results": results, "tasks": tasks, "unmanaged": other - tasks}
    return in_memory | {"overflowed": overflowed, "spilled": spilled}

"""Fewer rows to draw, with every peak kept.

Stretches of time are powers of two long, so thinning what was thinned before gives what thinning all would.
They divide ``seconds``, or else all the time from the run's start.
"""

from __future__ import annotations

import math

import numpy as np
import pandas as pd


def stretch_seconds(end: float, stretches: int) -> float:
    return float(2 ** math.ceil(math.log2(max(end, 1e-3) / stretches)))


def thin_samples(samples: pd.DataFrame, stretches: int, seconds: float | None = None) -> pd.DataFrame:
    """Of each worker and stretch, the samples of most and of least memory, of most on disk, and the last."""
    if samples.empty:
        return samples
    samples = samples.sort_values("time", kind="stable", ignore_index=True)
    keys = [samples["worker"], samples["time"] // stretch_seconds(seconds or samples["time"].max(), stretches)]
    greatest = ["time", "memory_bytes", "spilled_bytes", "overflow_bytes"]
    groups = samples[[*greatest, "rss_bytes"]].fillna(0).groupby(keys, sort=False)
    kept = [groups[name].idxmax() for name in greatest]
    return samples.loc[np.unique(np.concatenate([*kept, groups["rss_bytes"].idxmin()]))].reset_index(drop=True)


def merge_bars(bars: pd.DataFrame, most: int, seconds: float | None = None) -> pd.DataFrame:
    """Past ``most`` bars, a worker's attempts that start in one stretch become one, named for the hungriest."""
    if len(bars) <= most:
        return bars
    stretch = bars["start"] // stretch_seconds(seconds or bars["stop"].max(), max(1, most // bars["worker"].nunique()))
    hungriest_first = bars.assign(stretch=stretch).sort_values("peak_bytes", ascending=False)
    rules = {"start": "min", "stop": "max", "count": "sum", "peak_bytes": "max", "key": "first"}
    merged = hungriest_first.groupby(["worker", "status", "stretch"], as_index=False).agg(rules)
    return merged[bars.columns]

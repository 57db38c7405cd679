"""Downsamples samples and task bars for drawing, keeping every peak.

Rows are grouped into time bins that divide ``seconds``, or else the time since the run's start. Bin widths are powers
of two, so downsampling in increments gives the same result as downsampling all rows at once.
"""

from __future__ import annotations

import math

import numpy as np
import pandas as pd


def stretch_seconds(end: float, bins: int) -> float:
    """The width of a time bin: the smallest power of two that divides ``end`` into at most ``bins`` bins."""
    return float(2 ** math.ceil(math.log2(max(end, 1e-3) / bins)))


def thin_samples(samples: pd.DataFrame, bins: int, seconds: float | None = None) -> pd.DataFrame:
    """Keep, per worker and time bin, the last sample and those of most memory, least memory and most on disk."""
    if samples.empty:
        return samples
    samples = samples.sort_values("time", kind="stable", ignore_index=True)
    keys = [samples["worker"], samples["time"] // stretch_seconds(seconds or samples["time"].max(), bins)]
    greatest = ["time", "memory_bytes", "spilled_bytes", "overflow_bytes"]
    groups = samples[[*greatest, "rss_bytes"]].fillna(0).groupby(keys, sort=False)
    kept = [groups[name].idxmax() for name in greatest]
    return samples.loc[np.unique(np.concatenate([*kept, groups["rss_bytes"].idxmin()]))].reset_index(drop=True)


def merge_bars(bars: pd.DataFrame, most: int, seconds: float | None = None) -> pd.DataFrame:
    """If there are over ``most`` bars, merge a worker's attempts per time bin, under the key of the largest."""
    if len(bars) <= most:
        return bars
    time_bin = bars["start"] // stretch_seconds(seconds or bars["stop"].max(), max(1, most // bars["worker"].nunique()))
    largest_first = bars.assign(time_bin=time_bin).sort_values("peak_bytes", ascending=False)
    rules = {"start": "min", "stop": "max", "count": "sum", "peak_bytes": "max", "key": "first"}
    merged = largest_first.groupby(["worker", "status", "time_bin"], as_index=False).agg(rules)
    return merged[bars.columns]

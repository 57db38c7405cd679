"""The figures of a run that ``store.runs`` lists."""

from __future__ import annotations

import pandas as pd

from dask_ballast.analysis.runs import Run
from dask_ballast.store.schema import DEATHS


def figures(run: Run, seconds: float | None) -> dict[str, float | None]:
    samples, events = run.samples, run.events
    measured = samples["sent_bytes"].notna().any()
    return {
        "seconds": seconds,
        "peak_memory_bytes": int(total_rss(samples, events).max()) if len(samples) else None,
        "network_bytes": int(between_workers(run)["bytes"].sum()) if measured else None,
        "spilled_bytes": int(samples.groupby("worker")["spill_written_bytes"].max().sum()) if len(samples) else None,
        "worker_deaths": int(events["kind"].isin(DEATHS).sum()),
    }


def between_workers(run: Run) -> pd.DataFrame:
    transfers, names = run.transfers, run.workers["worker"]
    return transfers[transfers["source"].isin(names) & transfers["target"].isin(names)]


def total_rss(samples: pd.DataFrame, events: pd.DataFrame) -> pd.Series[float]:
    """The sum of the workers' latest RSS, at each sample's time. A worker that has left counts as zero."""
    gone = events.loc[events["kind"].isin([*DEATHS, "retired"]), ["time", "worker"]].assign(rss_bytes=0)
    readings = pd.concat([samples[["time", "worker", "rss_bytes"]], gone], ignore_index=True)
    readings = readings.sort_values("time", kind="stable")
    change = readings.groupby("worker")["rss_bytes"].diff().fillna(readings["rss_bytes"])
    return pd.Series(change.cumsum().to_numpy(), index=readings["time"])

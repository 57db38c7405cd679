"""Computes a run's summary figures, which are stored when it ends and listed in ``store.runs``."""

from __future__ import annotations

import pandas as pd

from dask_ballast.analysis.runs import Run
from dask_ballast.store import reader
from dask_ballast.store.enums import DEATHS, Cause, EventKind

# A task has failed if it raised, and no attempt succeeded.
_TASK_COUNTS = """
    SELECT count(*) AS tasks, coalesce(sum(failed), 0) AS failed
    FROM (SELECT max(status = 'error') AND NOT max(status = 'ok') AS failed FROM tasks GROUP BY key)
"""


def figures(run: Run, seconds: float | None) -> dict[str, float | None]:
    samples, events = run.samples, run.events
    counts = reader.select(run.path, _TASK_COUNTS).iloc[0]
    measured = samples["sent_bytes"].notna().any()
    scanned = run.info.get("settings", {}).get("workload", {}).get("kind") == "scan"
    scan_figures = {"hand_overs": int((events["kind"] == EventKind.HAND_OVER).sum())} if scanned else {}
    return (
        scan_figures
        | _recovery(run, events, seconds)
        | {
            "seconds": seconds,
            "peak_memory_bytes": int(total_rss(samples, events).max()) if len(samples) else None,
            "network_bytes": int(between_workers(run)["bytes"].sum()) if measured else None,
            "spilled_bytes": int(samples.groupby("worker")["spill_written_bytes"].max().sum())
            if len(samples)
            else None,
            "overflow_bytes": int(samples["peak_overflow_bytes"].fillna(0).max()) if len(samples) else None,
            "peak_worker_bytes": int(peak_of_a_worker(samples)) if len(samples) else None,
            "task_count": int(counts["tasks"]),
            "failed_task_count": int(counts["failed"]),
            "worker_deaths": int(events["kind"].isin(DEATHS).sum()),
        }
    )


def peak_of_a_worker(samples: pd.DataFrame) -> float:
    """The largest RSS of any worker. The kernel's high-water mark includes peaks between samples."""
    return float(samples[["rss_bytes", "peak_rss_bytes"]].max().max())


def between_workers(run: Run) -> pd.DataFrame:
    transfers, names = run.transfers, run.workers["worker"]
    return transfers[transfers["source"].isin(names) & transfers["target"].isin(names)]


def total_rss(samples: pd.DataFrame, events: pd.DataFrame) -> pd.Series[float]:
    """The sum of the workers' latest RSS, at each sample's time. A worker that has left counts as zero."""
    gone = events.loc[events["kind"].isin(list(Cause)), ["time", "worker"]].assign(rss_bytes=0)
    readings = pd.concat([samples[["time", "worker", "rss_bytes"]], gone], ignore_index=True)
    readings = readings.sort_values("time", kind="stable")
    change = readings.groupby("worker")["rss_bytes"].diff().fillna(readings["rss_bytes"])
    return pd.Series(change.cumsum().to_numpy(), index=readings["time"])


def _recovery(run: Run, events: pd.DataFrame, seconds: float | None) -> dict[str, float | None]:
    """The time and the bytes moved from each injected fault until its recovery, or else the run's end."""
    faults, recoveries = (events[events["kind"] == kind] for kind in (EventKind.FAULT, EventKind.RECOVERED))
    if faults.empty or seconds is None:
        return {}
    transfers, tasks = between_workers(run), run.tasks
    loads = tasks[tasks["prefix"].str.endswith("-load")]
    total, until, moved = 0.0, 0.0, 0.0
    for began, worker in zip(faults["time"], faults["worker"], strict=True):
        later = recoveries.loc[(recoveries["worker"] == worker) & (recoveries["time"] >= began), "time"]
        # Faults that overlap count once.
        start, until = max(began, until), max(until, began, later.min() if len(later) else seconds)
        total += until - start
        moved += transfers.loc[transfers["time"].between(start, until, inclusive="right"), "bytes"].sum()
        moved += loads.loc[loads["start"].between(start, until, inclusive="right"), "output_bytes"].sum()
    return {"recovery_seconds": float(total), "recovery_bytes": int(moved)}

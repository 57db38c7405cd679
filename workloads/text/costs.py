"""A query run's result tables: latencies, time by phase, and the BSP cost model's terms for each superstep."""

from __future__ import annotations

import numpy as np
import pandas as pd

from dask_ballast.workloads.supersteps.compiled import Array
from dask_ballast.workloads.text.serving import Served

_PHASES = ("read", "accumulate", "sort", "merge", "plan")


def queries(served: Served, arrivals: Array) -> pd.DataFrame:
    answered, terms, postings = np.zeros(len(arrivals)), np.zeros(len(arrivals), int), np.zeros(len(arrivals), int)
    for reports, end in zip(served.reports, served.ends, strict=True):
        for report in reports:
            for span, _ in report.answers:
                answered[span.start : span.stop] = end
            if report.planned:
                known, terms[known], postings[known] = report.planned
    columns = {"arrival": arrivals, "latency_seconds": answered - arrivals, "terms": terms, "postings": postings}
    return pd.DataFrame(columns)


def phases(served: Served, names: list[str], steps: pd.DataFrame) -> pd.DataFrame:
    """A row per superstep and worker."""
    rows = []
    for step, reports in zip(np.unique(steps["step"]).tolist(), served.reports, strict=True):
        sent = np.array([report.sent_bytes for report in reports])
        for home, report in enumerate(reports):
            for worker, count in report.offloaded_bytes.items():
                sent[home, worker] += count
        np.fill_diagonal(sent, 0)
        rows += [
            {"step": step, "worker": name}
            | {f"{phase}_seconds": float(report.seconds[phase]) for phase in _PHASES}
            | {"sent_bytes": int(sent[worker].sum()), "received_bytes": int(sent[:, worker].sum())}
            for worker, (name, report) in enumerate(zip(names, reports, strict=True))
        ]
    table = pd.DataFrame(rows)
    transfers = table[["step", "worker"]].merge(steps, how="left", on=["step", "worker"])["transfer_seconds"]
    table.insert(5, "transfer_seconds", transfers)
    return table


def supersteps(phase_table: pd.DataFrame, steps: pd.DataFrame) -> pd.DataFrame:
    by_step = steps.groupby("step")
    busiest = (steps["compute_seconds"] + steps["transfer_seconds"]).groupby(steps["step"]).max()
    columns = {
        "w_seconds": by_step["compute_seconds"].max(),
        "h_bytes": phase_table.groupby("step")[["sent_bytes", "received_bytes"]].max().max(axis=1),
        "barrier_seconds": by_step["stop"].max() - by_step["start"].min() - busiest,
        "imbalance": by_step["compute_seconds"].max() / by_step["compute_seconds"].mean(),
    }
    return pd.DataFrame(columns).rename_axis("step").reset_index()


def figures(latencies: Array, seconds: float, steps: pd.DataFrame) -> dict[str, float | None]:
    work = steps.groupby("worker")["work"].sum()
    # Only the percentiles that the number of queries supports.
    percentiles = {
        f"latency_p{percent}_seconds": float(np.percentile(latencies, percent))
        if len(latencies) * (100 - percent) >= 100
        else None
        for percent in (50, 95, 99)
    }
    imbalance = float(work.max() / work.mean()) if work.any() else None
    return {"queries_per_second": len(latencies) / seconds, **percentiles, "imbalance": imbalance}

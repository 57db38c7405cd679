"""Summarises an experiment's runs, with one row per variant."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pandas as pd

from dask_ballast.analysis.compare.conditions import key_words
from dask_ballast.analysis.compare.intervals import typical
from dask_ballast.analysis.runs import swept_columns
from dask_ballast.store import units
from dask_ballast.store.enums import RunStatus

UNNAMED = "recorded runs"
# Shown only for the workloads that have them.
_OPTIONAL: dict[str, tuple[str, Callable[[float], str]]] = {
    "queries_per_second": ("queries/s", "{:,.0f}".format),
    "latency_p95_seconds": ("p95 latency", units.duration),
    "recall": ("recall", "{:.3f}".format),
    "recovery_seconds": ("recovery", units.duration),
}
SIZES = {"peak_memory_bytes": "peak memory", "network_bytes": "network", "spilled_bytes": "spilled"}
# The figures by which two sides are compared.
TITLES = {
    "seconds": "time",
    "peak_memory_bytes": "peak memory, all workers",
    "peak_worker_bytes": "peak memory, one worker",
    "network_bytes": "sent between workers",
    "spilled_bytes": "written by spilling",
    "overflow_bytes": "overflowed, at most",
    "worker_deaths": "deaths",
}
FORMS: dict[str, Callable[[Any], str]] = dict.fromkeys(TITLES, units.size) | {
    "seconds": units.duration,
    "worker_deaths": lambda count: units.MISSING if pd.isna(count) else f"{round(count, 2):g}",
}
_TYPICAL = ("seconds", *SIZES, *_OPTIONAL)


def by_experiment(runs: pd.DataFrame) -> dict[str, pd.DataFrame]:
    return {str(name): group for name, group in runs.groupby(runs["experiment"].fillna(UNNAMED), sort=False)}


def variant_labels(runs: pd.DataFrame, without: str | None = None) -> pd.Series[str]:
    """Each run's label: its strategy, and the swept keys that vary among these runs."""
    keys = [key for key in swept_columns(runs) if key != without and runs[key].map(str).nunique() > 1]

    def label(run: Any) -> str:
        swept = [key_words(key, run[key]) for key in keys if pd.notna(run[key])]
        return ", ".join([run["strategy"], *swept])

    return pd.Series([label(run) for run in runs.to_dict("records")], index=runs.index, dtype=str)


def summarise(runs: pd.DataFrame) -> pd.DataFrame:
    """A row per variant. Figures are the ``typical`` value of the finished runs; other runs are only counted."""
    rows = []
    labels = variant_labels(runs)
    runs = runs.assign(**{name: None for name in _OPTIONAL if name not in runs})
    for label, variant in runs.groupby(labels, sort=False):
        finished = variant[variant["status"] == RunStatus.OK]
        others = variant.loc[variant["status"] != RunStatus.OK, "status"].value_counts()
        middle = finished.sort_values("seconds").iloc[(len(finished) - 1) // 2] if len(finished) else variant.iloc[-1]
        rows.append(
            {"variant": label, "runs": len(variant), "finished": len(finished)}
            | {name: typical(finished[name]) if finished[name].notna().any() else None for name in _TYPICAL}
            | {
                "least_seconds": finished["seconds"].min(),
                "most_seconds": finished["seconds"].max(),
                "worker_deaths": int(variant["worker_deaths"].sum()),
                "unfinished": ", ".join(f"{count} {status}" for status, count in others.items()),
                "typical_run": middle["run_id"],
            }
        )
    return pd.DataFrame(rows)


def _range(least: float, most: float) -> str:
    (low, unit), high = units.duration(least).split(), units.duration(most)
    return f"{low}-{high}" if high.endswith(f" {unit}") else f"{low} {unit}-{high}"


def readable(summary: pd.DataFrame) -> pd.DataFrame:
    """The summary as text, for a terminal or a page."""
    optional = {name: form for name, form in _OPTIONAL.items() if summary[name].notna().any()}
    return pd.DataFrame(
        {
            "variant": row["variant"],
            "finished": f"{row['finished']}/{row['runs']}" + (f" ({row['unfinished']})" if row["unfinished"] else ""),
            "time": units.duration(row["seconds"]),
            "range": _range(row["least_seconds"], row["most_seconds"]) if row["finished"] > 1 else units.MISSING,
            **{title: units.size(row[name]) for name, title in SIZES.items()},
            "deaths": str(row["worker_deaths"]),
        }
        | {title: units.MISSING if pd.isna(row[name]) else show(row[name]) for name, (title, show) in optional.items()}
        for row in summary.to_dict("records")
    )

"""Finds regressions by comparing each series of an experiment with the series before it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pandas as pd

from dask_ballast.analysis.compare.conditions import Infos, differing_work_keys, without_superseded
from dask_ballast.analysis.compare.summary import variant_labels
from dask_ballast.analysis.compare.verdict import Alarm, assess
from dask_ballast.analysis.runs import StoredRuns, infos
from dask_ballast.store.enums import RunStatus

_EARLIER_SERIES = 5
# For runs whose settings have no tolerance.
_TOLERANCE = 0.2


def alarms(store: StoredRuns, run_ids: Sequence[str]) -> list[Alarm]:
    """The alarms of the series to which these runs belong."""
    runs, known = store.runs, infos(store)
    runs = without_superseded(runs[runs["experiment"] == known[run_ids[0]]["experiment"]], known)
    return history(runs, known)[series_name(known, run_ids[0])]


def history(runs: pd.DataFrame, known: Infos) -> dict[str, list[Alarm]]:
    """The alarms of each series of one experiment, oldest first."""
    runs = runs[runs["run_id"].isin(known)]
    found: dict[str, list[Alarm]] = {series_name(known, run_id): [] for run_id in runs["run_id"]}
    for label, variant in runs.groupby(variant_labels(runs), sort=False):
        by_series: dict[str, list[dict[Any, Any]]] = {}
        for run in variant.to_dict("records"):
            by_series.setdefault(series_name(known, run["run_id"]), []).append(run)
        finished: list[list[dict[Any, Any]]] = []
        for name, new in by_series.items():
            info = known[new[-1]["run_id"]]
            earlier = finished[-_EARLIER_SERIES:]
            alike = [series for series in earlier if not differing_work_keys([known[series[0]["run_id"]]], [info])]
            baseline = [run for series in alike or earlier for run in series]
            found[name] += assess(str(label), baseline, new, known, info["settings"].get("tolerance", _TOLERANCE))
            if good := [run for run in new if run["status"] == RunStatus.OK]:
                finished.append(good)
    return found


def series_name(known: Infos, run_id: str) -> str:
    """A run of ``exec`` or ``record`` is a series of its own."""
    return str(known[run_id].get("series", run_id))

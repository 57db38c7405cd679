"""Whether an experiment's newest runs are worse than its own earlier ones."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from dask_ballast.analysis.compare.conditions import Infos, changes
from dask_ballast.analysis.compare.intervals import CONFIDENCE, difference, typical
from dask_ballast.analysis.compare.summary import FORMS, variant_labels
from dask_ballast.analysis.runs import StoredRuns, infos
from dask_ballast.store.enums import RunStatus

_EARLIER_SERIES = 5
# For runs that stored none.
_TOLERANCE = 0.2
# A rise smaller than this is no news, whatever its ratio.
_LEAST = {"seconds": 0.1, "peak_memory_bytes": 32e6, "network_bytes": 1e6, "spilled_bytes": 32e6, "worker_deaths": 0.0}
_Runs = list[dict[Any, Any]]


@dataclass(frozen=True)
class Alarm:
    kind: Literal["regression", "failure"]
    text: str
    variant: str | None = None
    figure: str | None = None
    before: float | None = None
    now: float | None = None
    # The runs that are worse, the last one before them, and what differs from that.
    runs: list[str] = field(default_factory=list)
    run_before: str | None = None
    changed: list[str] = field(default_factory=list)


def is_worse(before: Sequence[float], now: Sequence[float], tolerance: float, least: float) -> bool:
    old, new = typical(before), typical(now)
    if new <= old + max(least, tolerance * old):
        return False
    if min(now) > 2 * max(before):  # needs no estimate of the noise
        return True
    if len(now) == 1 and len(before) >= 3 and min(before) > 0:
        logs = np.log(before)
        spread = logs.std(ddof=1) * math.sqrt(1 + 1 / len(logs))
        return bool(math.log(new) > logs.mean() + stdtrit(len(logs) - 1, (1 + CONFIDENCE) / 2) * spread)
    return difference([(before, now)]).verdict == "higher"


def alarms(store: StoredRuns, run_ids: Sequence[str], tolerance: float) -> list[Alarm]:
    """The failures among these runs of one experiment, and each figure that is worse than in its last series."""
    runs, known = store.runs, infos(store)
    runs = runs[runs["experiment"] == known[run_ids[0]]["experiment"]]
    found = []
    for label, variant in runs.groupby(variant_labels(runs), sort=False):
        is_new = variant["run_id"].isin(run_ids)
        for run in variant[is_new & (variant["status"] != RunStatus.OK)].to_dict("records"):
            reason = f": {run['error']}" if pd.notna(run["error"]) else ""
            found.append(Alarm("failure", f"{label}: run {run['run_id']} ended as {run['status']}{reason}", str(label)))
        new = [run for series in _finished_series(variant[is_new], known) for run in series]
        found += _risen(str(label), _finished_series(variant[~is_new], known), new, known, tolerance)
    return found


def regressions(runs: pd.DataFrame, known: Infos) -> list[Alarm]:
    """Over an experiment's whole history, oldest first: each series against those before it."""
    found: list[Alarm] = []
    for label, variant in runs.groupby(variant_labels(runs), sort=False):
        history = _finished_series(variant, known)
        for at, series in enumerate(history):
            tolerance = known[series[-1]["run_id"]]["settings"].get("tolerance", _TOLERANCE)
            found += _risen(str(label), history[:at], series, known, tolerance)
    return sorted(found, key=lambda alarm: known[alarm.runs[0]]["started"])


def _finished_series(runs: pd.DataFrame, known: Infos) -> list[_Runs]:
    """A run of ``exec`` or ``record`` is a series of its own."""
    series: dict[str, _Runs] = {}
    for run in runs[(runs["status"] == RunStatus.OK) & runs["run_id"].isin(known)].to_dict("records"):
        series.setdefault(known[run["run_id"]].get("series", run["run_id"]), []).append(run)
    return list(series.values())


def _risen(label: str, earlier: list[_Runs], new: _Runs, known: Infos, tolerance: float) -> Iterator[Alarm]:
    old = [run for series in earlier[-_EARLIER_SERIES:] for run in series]
    for figure, least in _LEAST.items():
        before, now = ([run[figure] for run in side if pd.notna(run[figure])] for side in (old, new))
        if before and now and is_worse(before, now, tolerance, least):
            values = typical(before), typical(now)
            text = f"{label}: {figure} rose from {FORMS[figure](values[0])} to {FORMS[figure](values[1])}"
            last, ids = old[-1]["run_id"], [run["run_id"] for run in new]
            yield Alarm("regression", text, label, figure, *values, ids, last, changes(known[last], known[ids[0]]))

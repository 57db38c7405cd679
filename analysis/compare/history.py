"""Whether an experiment's newest runs are worse than its own earlier ones."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from dask_ballast.analysis.compare.pairs import CONFIDENCE, difference
from dask_ballast.analysis.compare.summary import variant_labels
from dask_ballast.analysis.runs import StoredRuns, infos
from dask_ballast.store import units
from dask_ballast.store.enums import RunStatus

_EARLIER_SERIES = 5
# A rise smaller than this is no news, whatever its ratio; and how each figure is written.
_FIGURES = {
    "seconds": (0.1, units.duration),
    "peak_memory_bytes": (32e6, units.size),
    "network_bytes": (1e6, units.size),
    "spilled_bytes": (32e6, units.size),
    "worker_deaths": (0.0, "{:.3g}".format),
}


@dataclass(frozen=True)
class Alarm:
    kind: Literal["regression", "failure"]
    text: str
    variant: str | None = None
    figure: str | None = None
    before: float | None = None
    now: float | None = None


def is_worse(before: Sequence[float], now: Sequence[float], tolerance: float, least: float) -> bool:
    old, new = float(np.mean(before)), float(np.mean(now))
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
        finished = variant["status"] == RunStatus.OK
        new, old = variant[finished & is_new], variant[finished & ~is_new]
        series = [known[run_id].get("series", run_id) for run_id in old["run_id"]]
        old = old[np.isin(series, list(dict.fromkeys(series))[-_EARLIER_SERIES:])]
        for figure, (least, show) in _FIGURES.items():
            before, now = (side[figure].dropna().tolist() for side in (old, new))
            if before and now and is_worse(before, now, tolerance, least):
                means = float(np.mean(before)), float(np.mean(now))
                text = f"{label}: {figure} rose from {show(means[0])} to {show(means[1])}"
                found.append(Alarm("regression", text, str(label), figure, *means))
    return found

"""Decides whether new runs are worse than earlier ones, for ``--fail-if-worse``, the schedule and the trend page."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import numpy as np
import pandas as pd

from dask_ballast.analysis.compare.conditions import Infos, changes, differing_work_keys
from dask_ballast.analysis.compare.intervals import CONFIDENCE, difference, typical
from dask_ballast.analysis.compare.summary import FORMS
from dask_ballast.store.enums import RunStatus

# A smaller increase is never a regression, whatever its ratio.
LEAST_RISE = {
    "seconds": 0.1,
    "peak_memory_bytes": 32e6,
    "peak_worker_bytes": 32e6,
    "network_bytes": 1e6,
    "spilled_bytes": 32e6,
    "overflow_bytes": 32e6,
    "worker_deaths": 0.0,
}
# Rows of ``store.runs``, oldest first.
Runs = Sequence[Mapping[Any, Any]]


class Outcome(StrEnum):
    """In order of severity, the worst first."""

    FAILURE = "failure"
    REGRESSION = "regression"
    NOT_COMPARED = "not-compared"
    OK = "ok"


@dataclass(frozen=True)
class Alarm:
    kind: Outcome
    text: str
    variant: str | None = None
    figure: str | None = None
    before: float | None = None
    now: float | None = None
    # The ids of the new runs, the id of the last baseline run, and what changed since that run.
    runs: list[str] = field(default_factory=list)
    run_before: str | None = None
    changed: list[str] = field(default_factory=list)


def outcome_of(alarms: Iterable[Alarm]) -> Outcome:
    return min((alarm.kind for alarm in alarms), key=list(Outcome).index, default=Outcome.OK)


def assess(variant: str, earlier: Runs, new: Runs, known: Infos, tolerance: float) -> list[Alarm]:
    """Compare one variant's new runs with its earlier runs. An empty list means compared and no worse."""
    lead, alarms = f"{variant}: " * bool(variant), []
    for run in new:
        if run["status"] not in (RunStatus.OK, RunStatus.RUNNING):
            reason = f": {run['error']}" if isinstance(run["error"], str) else ""
            text = f"{lead}run {run['run_id']} ended as {run['status']}{reason}"
            alarms.append(Alarm(Outcome.FAILURE, text, variant, runs=[run["run_id"]]))
    before, now = ([run for run in side if run["status"] == RunStatus.OK] for side in (earlier, new))
    if not now:
        return alarms or [Alarm(Outcome.NOT_COMPARED, f"{lead}no run has ended yet", variant)]
    ids = [run["run_id"] for run in now]
    if not before:
        return [*alarms, Alarm(Outcome.NOT_COMPARED, f"{lead}no earlier run finished", variant, runs=ids)]
    last = before[-1]["run_id"]
    context: dict[str, Any] = {"runs": ids, "run_before": last, "changed": changes(known[last], known[ids[0]])}
    for figure, least in LEAST_RISE.items():
        old, fresh = ([run[figure] for run in side if pd.notna(run.get(figure))] for side in (before, now))
        # Runs of an earlier release lack the newer figures.
        if not (old and fresh) and (old or figure == "seconds"):
            alarms.append(Alarm(Outcome.NOT_COMPARED, f"{lead}{figure} was not measured", variant, figure, **context))
        elif old and (values := (typical(old), typical(fresh)))[1] > values[0] + max(least, tolerance * values[0]):
            text = f"{lead}{figure} rose from {FORMS[figure](values[0])} to {FORMS[figure](values[1])}"
            if _is_significantly_higher(old, fresh):
                alarms.append(Alarm(Outcome.REGRESSION, text, variant, figure, *values, **context))
            else:
                text += ", but these runs cannot tell that from noise; add repeats"
                alarms.append(Alarm(Outcome.NOT_COMPARED, text, variant, figure, *values, **context))
    if keys := differing_work_keys([known[run["run_id"]] for run in before], [known[run_id] for run_id in ids]):
        text = f"{lead}the runs did different work, by their {', '.join(keys)}"
        alarms.append(Alarm(Outcome.NOT_COMPARED, text, variant, **context))
    return alarms


def _is_significantly_higher(before: Sequence[float], now: Sequence[float]) -> bool:
    """Whether the increase is significant. A single new run is tested against a prediction interval."""
    from scipy.special import stdtrit  # here, so that opening a store does not wait for SciPy

    if min(now) > 2 * max(before):  # needs no estimate of the noise
        return True
    if len(now) == 1 and len(before) >= 3 and min(before) > 0:
        logs = np.log(before)
        spread = logs.std(ddof=1) * math.sqrt(1 + 1 / len(logs))
        return bool(math.log(now[0]) > logs.mean() + stdtrit(len(logs) - 1, (1 + CONFIDENCE) / 2) * spread)
    return difference([(before, now)]).verdict == "higher"

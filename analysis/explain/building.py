"""``run.explain()``."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dask_ballast.analysis.explain.deaths import departures
from dask_ballast.analysis.explain.findings import Evidence, find_all
from dask_ballast.analysis.explain.forms import Explanation
from dask_ballast.store.units import counted, duration

if TYPE_CHECKING:
    from dask_ballast.analysis.runs import Run


def explain(run: Run) -> Explanation:
    info, samples = run.info, run.samples
    seconds = info.get("figures", {}).get("seconds") or (samples["time"].max() if len(samples) else 0.0)
    evidence = Evidence(info, seconds, run.workers, samples, run.tasks, run.events)
    gone = departures(evidence.events, samples, evidence.workers, info["strategy"])
    deaths = sum(departure.cause != "retired" for departure in gone)
    headline = (
        f"Run {run.run_id} ({info['strategy']}): {info['status']} after {duration(seconds)}, with "
        f"{counted(len(evidence.tasks), 'task attempt')} and {counted(deaths, 'death')}."
    )
    if info.get("error"):
        headline += f" {info['error']}"
    return Explanation(run.run_id, headline, gone, find_all(evidence))

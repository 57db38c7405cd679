"""Builds the ``Explanation`` that ``run.explain()`` returns, from a run's deaths, findings and usage."""

from __future__ import annotations

import pandas as pd

from dask_ballast.analysis.explain.deaths import departures
from dask_ballast.analysis.explain.evidence import Evidence
from dask_ballast.analysis.explain.findings import find_all
from dask_ballast.analysis.explain.forms import Explanation
from dask_ballast.analysis.usage.accounting import account
from dask_ballast.analysis.usage.totals import overall
from dask_ballast.store.enums import DEATHS
from dask_ballast.store.units import counted, duration


def explain(run_id: str, run: Evidence) -> Explanation:
    deaths = int(run.events["kind"].isin(DEATHS).sum())
    headline = (
        f"Run {run_id} ({run.info['strategy']}): {run.info['status']} after {duration(run.seconds)}, with "
        f"{counted(len(run.tasks), 'task attempt')} and {counted(deaths, 'death')}."
    )
    used = overall(account(run_id, run.info, run.table), None)
    shares = [None if pd.isna(share) else float(share) for share in (used["cpu_efficiency"], used["memory_efficiency"])]
    if error := run.info.get("error"):
        headline += f" {error}"
    return Explanation(run_id, headline, departures(run), find_all(run), *shares)

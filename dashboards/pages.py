"""The dashboard's pages, by route."""

from __future__ import annotations

from typing import Any

import pandas as pd

from dask_ballast.analysis.compare.conclusion import decide
from dask_ballast.analysis.compare.conditions import series_goes_on
from dask_ballast.analysis.compare.summary import UNNAMED
from dask_ballast.analysis.usage import ledger
from dask_ballast.analysis.usage.prices import prices
from dask_ballast.analysis.usage.totals import between
from dask_ballast.dashboards.blocks import Block, text
from dask_ballast.dashboards.comparison import comparison, two_sides
from dask_ballast.dashboards.listing import Listing
from dask_ballast.dashboards.page import Page
from dask_ballast.dashboards.run_page import RunPage
from dask_ballast.dashboards.trend import trend
from dask_ballast.dashboards.usage import FILTERS, usage
from dask_ballast.store.enums import RunStatus
from dask_ballast.store.errors import BallastError, unknown


class RunsPage(Page):
    title = "Runs - Ballast"
    _listing: Listing | None = None

    def _update(self, known: dict[str, dict[str, Any]]) -> None:
        listed = isinstance(self._drawn_state, tuple)
        statuses = {run_id: info["status"] for run_id, info in known.items()}
        if self._changed((statuses, series_goes_on(known, next(reversed(known))))):
            if not (listed and self._listing):
                self._listing = Listing()
                self._lay_out(self._listing.blocks)
            self._listing.show(self._store)


class ExperimentPage(Page):
    """Shows ``?experiment=``, by default that of the latest run. It redraws only when one of its runs ends."""

    def _update(self, known: dict[str, dict[str, Any]]) -> None:
        names = {run_id: info.get("experiment") or UNNAMED for run_id, info in known.items()}
        name = self._arguments.get("experiment") or next(reversed(names.values()))
        if name not in names.values():
            raise BallastError(unknown("experiment", name, set(names.values())))
        ended = [
            run_id for run_id, info in known.items() if names[run_id] == name and info["status"] != RunStatus.RUNNING
        ]
        if self._drawn_state != (name, ended):
            runs = self._store.runs
            waiting: list[Block] = [text("heading", name, "Its first run has not ended yet.", 1)]
            self._lay_out(self._blocks(name, runs[runs["run_id"].isin(ended)]) if ended else waiting)
            self._drawn_state = name, ended

    def _blocks(self, name: str, runs: pd.DataFrame) -> list[Block]:
        raise NotImplementedError


class ComparePage(ExperimentPage):
    """Compares an experiment's variants, or ``?b=`` with ``?a=``, which defaults to the experiment's previous run."""

    title = "Compare - Ballast"

    def _update(self, known: dict[str, dict[str, Any]]) -> None:
        if not (b := self._arguments.get("b")):
            super()._update(known)
        elif self._drawn_state != (statuses := [info["status"] for info in known.values()]):
            self._lay_out(two_sides(self._store, self._arguments.get("a") or _run_before(known, b), b))
            self._drawn_state = statuses

    def _blocks(self, name: str, runs: pd.DataFrame) -> list[Block]:
        return comparison(self._store, name, decide(self._store, runs, self._arguments.get("series")), linked=True)


class TrendPage(ExperimentPage):
    title = "Trend - Ballast"

    def _blocks(self, name: str, runs: pd.DataFrame) -> list[Block]:
        return trend(self._store, name, runs, linked=True)


class UsagePage(Page):
    title = "Usage - Ballast"
    period_seconds = 30

    def _needs_run_list(self) -> bool:
        return False

    def _update(self, known: dict[str, dict[str, Any]]) -> None:
        chosen = {"since": "30d"} | {
            name: self._arguments[name] for name in ("since", "until", *FILTERS) if name in self._arguments
        }
        rows = between(ledger.of_store(self._store.path), chosen["since"] or None, chosen.get("until") or None)
        if self._changed((len(rows), rows["stop"].max() if len(rows) else None)):
            self._lay_out(usage(rows, prices(), chosen, ledger.run_ids(self._store.path)))


def _run_before(known: dict[str, dict[str, Any]], run_id: str) -> str:
    same_experiment = [
        each for each, info in known.items() if info.get("experiment") == known.get(run_id, {}).get("experiment")
    ]
    if run_id not in same_experiment[1:]:
        raise BallastError(f"No run of the same experiment comes before {run_id}.")
    return same_experiment[same_experiment.index(run_id) - 1]


ROUTES: dict[str, type[Page]] = {
    "/": RunsPage,
    "/run": RunPage,
    "/live": RunPage,
    "/compare": ComparePage,
    "/trend": TrendPage,
    "/usage": UsagePage,
}

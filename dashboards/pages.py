"""The dashboard's pages. Each looks at the store on a timer, and draws what has changed."""

from __future__ import annotations

import time
from typing import Any

from bokeh.document import Document
from bokeh.events import DocumentReady
from bokeh.models import Column, Row
from bokeh.models.widgets import MultiChoice

from dask_ballast.analysis.compare.summary import by_experiment
from dask_ballast.analysis.overview import Overview
from dask_ballast.analysis.runs import StoredRuns, infos
from dask_ballast.dashboards.blocks import Block, text
from dask_ballast.dashboards.comparison import comparison
from dask_ballast.dashboards.listing import Listing
from dask_ballast.dashboards.run_view import DETAILED_WORKERS, RunView, outline
from dask_ballast.dashboards.trend import trend
from dask_ballast.store.enums import RunStatus
from dask_ballast.store.errors import BallastError, unknown

_EMPTY = "Runs appear here as soon as they start. Try: ballast demo"


class Page:
    title = "Ballast"
    period_seconds = 1.0

    def __init__(self, document: Document, store: StoredRuns, arguments: dict[str, str]) -> None:
        self._store, self._arguments = store, arguments
        self._root = Column(sizing_mode="stretch_width")
        self._shown: object = None
        self._rest_until = 0.0
        self._tick()
        document.title = self.title
        document.add_root(self._root)
        document.add_periodic_callback(self._tick, int(1000 * self.period_seconds))

    def _tick(self) -> None:
        if (began := time.monotonic()) < self._rest_until:
            return
        try:
            known = infos(self._store) if self._store.path.is_dir() and self._needs_list() else {}
            if known or not self._needs_list():
                self._update(known)
            elif self._changed("empty"):
                self._lay_out([text("heading", f"No runs in {self._store.path} yet", _EMPTY)])
        except BallastError as error:
            if self._changed(str(error)):
                self._lay_out([text("heading", "Nothing to show", str(error))])
        # A large run is redrawn less often, so that the server stays half idle.
        self._rest_until = time.monotonic() + min(5, time.monotonic() - began)

    def _needs_list(self) -> bool:
        return True

    def _update(self, known: dict[str, dict[str, Any]]) -> None:
        raise NotImplementedError

    def _changed(self, state: object) -> bool:
        changed, self._shown = state != self._shown, state
        return changed

    def _lay_out(self, blocks: list[Block]) -> None:
        self._root.children = _rows(blocks)


def _rows(blocks: list[Block]) -> list[Any]:
    return [Row(children=block, sizing_mode="stretch_width") if isinstance(block, list) else block for block in blocks]


class RunsPage(Page):
    title = "Runs - Ballast"
    _listing: Listing | None = None

    def _update(self, known: dict[str, dict[str, Any]]) -> None:
        listed = isinstance(self._shown, dict)
        if self._changed({run_id: info["status"] for run_id, info in known.items()}):
            if not (listed and self._listing):
                self._listing = Listing()
                self._lay_out(self._listing.blocks)
            self._listing.show(self._store)


class RunPage(Page):
    """The run named by ``id``; without one, whichever run began last."""

    title = "Run - Ballast"
    period_seconds = 0.1
    _run: Overview | None = None

    def __init__(self, document: Document, store: StoredRuns, arguments: dict[str, str]) -> None:
        self._painted, self._whole = False, True
        super().__init__(document, store, arguments)
        document.on_event(DocumentReady, self._go_on)

    def _needs_list(self) -> bool:
        return "id" not in self._arguments

    def _update(self, known: dict[str, dict[str, Any]]) -> None:
        wanted = self._arguments.get("id") or next(reversed(known))
        if self._changed(wanted) or self._run is None:
            self._run = Overview(self._store.run(wanted))
            self._draw(self._run)
            return
        news = self._run.refresh()
        if outline(self._run) != self._view.outline:
            self._draw(self._run)
        elif news:
            self._view.show(self._run)

    def _draw(self, run: Overview, detailed: list[str] | None = None) -> None:
        self._view = RunView(run, linked=True, detailed=detailed)
        # What lies below the first screen of a large run waits until the browser has painted that.
        self._whole = self._painted or len(run.limits) <= DETAILED_WORKERS
        self._lay_out(self._view.top + (self._rest(run) if self._whole else []))

    def _go_on(self, event: object) -> None:
        self._painted = True
        if self._run and not self._whole:
            self._whole = True
            self._root.children = [*self._root.children, *_rows(self._rest(self._run))]

    def _rest(self, run: Overview) -> list[Block]:
        if len(run.limits) <= DETAILED_WORKERS:
            return self._view.rest(run)
        chooser = MultiChoice(
            title="Workers in detail", value=self._view.detailed, options=list(run.limits), max_items=24, width=900
        )
        chooser.on_change("value", lambda attr, old, new: self._draw(run, [n for n in run.limits if n in new]))
        return [[chooser], *self._view.rest(run)]


class ComparePage(Page):
    """The experiment named by ``experiment``; without one, that of the last run."""

    title = "Compare - Ballast"

    def _update(self, known: dict[str, dict[str, Any]]) -> None:
        ended = [run_id for run_id, info in known.items() if info["status"] != RunStatus.RUNNING]
        if not self._changed(ended):
            return
        experiments = by_experiment(self._store.runs[::-1])
        name = self._arguments.get("experiment") or next(iter(experiments))
        if name not in experiments:
            self._lay_out([text("heading", "Nothing to show", unknown("experiment", name, experiments))])
        elif (runs := experiments[name][::-1].query(f"status != '{RunStatus.RUNNING}'")).empty:
            self._lay_out([text("heading", name, "Its first run has not ended yet.", 1)])
        else:
            self._lay_out(self._blocks(name, runs))

    def _blocks(self, name: str, runs: Any) -> list[Block]:
        return comparison(self._store, name, runs, linked=True)


class TrendPage(ComparePage):
    title = "Trend - Ballast"

    def _blocks(self, name: str, runs: Any) -> list[Block]:
        return trend(self._store, name, runs)


ROUTES: dict[str, type[Page]] = {
    "/": RunsPage,
    "/run": RunPage,
    "/live": RunPage,
    "/compare": ComparePage,
    "/trend": TrendPage,
}

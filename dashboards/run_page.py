"""The page of one run: its view, with zoom that fetches detail, a choice of workers, and predictions on demand."""

from __future__ import annotations

import re
import socket
from typing import Any

from bokeh.events import RangesUpdate, Reset
from bokeh.models.widgets import MultiChoice

from dask_ballast.analysis.compare.conditions import series_goes_on
from dask_ballast.analysis.detail import Detail
from dask_ballast.analysis.overview import Overview
from dask_ballast.dashboards.asking import PredictionForm
from dask_ballast.dashboards.blocks import Block, text
from dask_ballast.dashboards.page import Page
from dask_ballast.dashboards.predicted import shape_of
from dask_ballast.dashboards.run_view import DETAILED_WORKERS, RunView, layout_key
from dask_ballast.store.errors import BallastError

_MAX_CHOSEN = 24


class RunPage(Page):
    """Shows the run ``?id=``, or else follows the run that started last."""

    title = "Run - Ballast"
    period_seconds = 0.1
    _run: Overview
    _series_was_pending = False

    def _needs_run_list(self) -> bool:
        return "id" not in self._arguments

    def _update(self, known: dict[str, dict[str, Any]]) -> None:
        followed = [run_id for run_id, info in known.items() if self._follows(info)]
        if known and not followed:
            if self._changed("waiting"):
                self._lay_out([text("heading", "Waiting for the run to begin", "Its cluster is starting.")])
            return
        if not (wanted := followed[-1] if known else self._arguments["id"]):
            raise BallastError("This address names no run. Choose one under Runs.")
        if self._drawn_state != wanted:
            self._open(wanted)
        else:
            has_new_rows = self._run.refresh()
            if layout_key(self._run) != self._view.layout_key:
                self._draw(self._view.time)
            elif has_new_rows:
                self._view.show(self._in_view())
            if self._view.update_final_blocks(self._run):
                self._arrange()
        series_pending = not self._run.running and series_goes_on(known, wanted)
        if series_pending or self._series_was_pending:
            self._view.show_head(self._run, series_pending)
        self._series_was_pending = series_pending
        self._form.show()

    def _follows(self, info: dict[str, Any]) -> bool:
        """Under ``--dashboard``, follow only runs that the parent process started after this server did."""
        if "process" not in self._arguments:
            return True
        writer, after = info["writer"], self._arguments.get("after", "")
        own = (str(writer["pid"]), writer["host"]) == (self._arguments["process"], socket.gethostname())
        return own and bool(re.fullmatch(r"\d+\.?\d*", after)) and info["started"] >= float(after)

    def _open(self, run_id: str) -> None:
        self._run = run = Overview(self._store.run(run_id))
        self._detail, self._form = Detail(run), PredictionForm(run.run, shape_of(run), run.info["strategy"])
        self._window: tuple[float, float] | None = None
        self._chosen: list[str] | None = None
        self._drawn_state, self._series_was_pending = run_id, False
        self._draw(None)

    def _draw(self, time: Any) -> None:
        """Rebuild the view. Passing the old view's time range keeps the zoom."""
        run = self._run
        self._view = view = RunView(run, linked=True, time=time, detailed=self._chosen)
        self._chooser: list[Block] = []
        if len(run.limits) > DETAILED_WORKERS:
            title = f"Workers in detail, of {len(run.limits)}: at first those that died or came nearest to their limits"
            chooser = MultiChoice(
                title=title, value=view.detailed, options=list(run.limits), max_items=_MAX_CHOSEN, width=900
            )
            chooser.on_change("value", self._choose)
            self._chooser = [[chooser]]
        # RangesUpdate fires on every figure that shares the range, so one listener suffices. Reset fires on only one.
        for plot in view.time_plots[:1]:
            plot.on_event(RangesUpdate, self._zoom)
        for plot in view.time_plots:
            plot.on_event(Reset, self._zoom)
        view.show(self._in_view())
        self._arrange()

    def _arrange(self) -> None:
        form = [] if self._run.running else self._form.blocks
        self._lay_out([*self._view.top, *self._chooser, *self._view.rest, *form])

    def _choose(self, attr: str, old: list[str], new: list[str]) -> None:
        self._chosen = new[:_MAX_CHOSEN]
        self._view.choose(self._run, self._chosen)
        self._view.show_time_panels(self._in_view())
        self._arrange()

    def _zoom(self, event: Any) -> None:
        window = None if isinstance(event, Reset) else (event.x0, event.x1)
        if window and window[0] <= 0 and window[1] >= self._run.seconds:
            window = None
        if window != self._window:
            self._window = window
            self._view.show_time_panels(self._in_view())

    def _in_view(self) -> Overview:
        return self._detail.within(*self._window) if self._window else self._run

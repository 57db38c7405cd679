"""Markers for events such as deaths, drawn over a figure with a time axis."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

import pandas as pd
from bokeh.models import Plot, Scatter

from dask_ballast.analysis.overview import Overview
from dask_ballast.analysis.thinning import stretch_seconds
from dask_ballast.dashboards.style import INK, columns, hover
from dask_ballast.store.enums import DEATHS, EventKind

# For each kind of event: the Bokeh marker, a similar character for the HTML legend, and the legend's text.
KINDS: dict[str, tuple[str, str, str]] = {
    **dict.fromkeys(DEATHS, ("x", "✕", "a death")),
    EventKind.HAND_OVER: ("triangle", "△", "a hand-over"),
    EventKind.FAULT: ("diamond", "◇", "a planned fault"),
    EventKind.EARLY_SPILL: ("inverted_triangle", "▽", "results spilled to make room for a task"),
    EventKind.OVERFLOWED: ("hex", "⬡", "the first large overflow of a line"),
    EventKind.REFUSED: ("square_x", "☒", "an allocation refused before it killed the worker"),
    EventKind.RETRIED: ("circle", "○", "a refused task tried again"),
    EventKind.RENEWED: ("star", "☆", "a leaking worker replaced"),
    EventKind.TOO_LARGE: ("square", "□", "a task that fits no worker"),
    EventKind.FORCED: ("circle_cross", "⊕", "a task placed without room, since nothing else could run"),
    EventKind.UNGUARDED: ("circle_dot", "⊙", "a worker that cannot overflow to disk"),
}
_TEXT_COLUMNS = ("worker", "kind", "task", "detail")
_MAX_MARKS = 2000
# The row of events that belong to no worker.
SCHEDULER = "scheduler"


class Marks:
    def __init__(self, plot: Plot, kinds: tuple[str, ...] = tuple(KINDS)) -> None:
        self._kinds = kinds
        self._source = columns("time", "y", "marker", "width", "count", *_TEXT_COLUMNS)
        size = 12 if kinds == DEATHS else 10
        glyph = Scatter(
            x="time", y="y", marker="marker", size=size, line_width="width", line_color=INK, fill_color="white"
        )
        marks = plot.add_glyph(self._source, glyph, name="marks")
        tips = ("worker", "@worker"), ("event", "@kind"), ("task", "@task"), ("detail", "@detail")
        hover(plot, [marks], *tips, ("events in this mark", "@count"), limit=3)

    def show(self, run: Overview, heights: Mapping[str, float]) -> None:
        """Draw the events of the workers in ``heights``, at those y values. Past ``_MAX_MARKS``, merge by time bin."""
        events, (start, end) = run.events[run.events["kind"].isin(self._kinds)], run.span
        if events.empty and not len(self._source.data["time"]):
            return
        events = events.assign(worker=events["worker"].fillna(SCHEDULER), count=1)
        events = events[events["worker"].isin(heights) & (events["time"].between(start, end) | (not run.window))]
        if len(events) > _MAX_MARKS:
            time_bin = events["time"] // stretch_seconds(end - start, max(16, _MAX_MARKS // len(heights)))
            groups = events.groupby([events["worker"], events["kind"], time_bin])
            events = events.assign(count=groups["count"].transform("size"))[groups.cumcount() == 0]
        data: dict[str, Any] = {
            "time": events["time"].to_numpy(float),
            "y": [heights[name] for name in events["worker"]],
            "marker": [KINDS[kind][0] for kind in events["kind"]],
            "width": [3 if kind in DEATHS else 1 for kind in events["kind"]],
            "count": events["count"].tolist(),
        }
        self._source.data = data | {name: events[name].fillna("-").tolist() for name in _TEXT_COLUMNS}


def legend_entries(events: pd.DataFrame) -> list[tuple[str, str, int]]:
    """The legend's entries: character, text and count for each kind of mark in ``events``."""
    counts = Counter(KINDS[kind][1:] for kind in events["kind"].tolist() if kind in KINDS)
    return [(character, meaning, count) for (character, meaning), count in counts.items()]

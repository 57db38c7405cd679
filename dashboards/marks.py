"""Events, drawn over a figure."""

from __future__ import annotations

from collections.abc import Mapping

import pandas as pd
from bokeh.models import Plot, Scatter

from dask_ballast.dashboards.style import INK, columns, hover
from dask_ballast.store.enums import DEATHS, EventKind

_MARKERS: dict[str, str] = {**dict.fromkeys(DEATHS, "x"), EventKind.HAND_OVER: "triangle", EventKind.FAULT: "diamond"}
_TEXTS = ("worker", "kind", "task", "detail")


class Marks:
    def __init__(self, plot: Plot, kinds: tuple[str, ...] = tuple(_MARKERS)) -> None:
        self._kinds = kinds
        self._source = columns("time", "y", "marker", "width", *_TEXTS)
        glyph = Scatter(
            x="time", y="y", marker="marker", size=12, line_width="width", line_color=INK, fill_color="white"
        )
        marks = plot.add_glyph(self._source, glyph, name="marks")
        hover(plot, [marks], ("worker", "@worker"), ("event", "@kind"), ("task", "@task"), ("detail", "@detail"))

    def show(self, events: pd.DataFrame, heights: Mapping[str, float]) -> None:
        """Those of the workers in ``heights``, each at its height."""
        events = events[events["kind"].isin(self._kinds) & events["worker"].isin(heights)]
        self._source.data = {
            "time": events["time"].tolist(),
            "y": [heights[name] for name in events["worker"]],
            "marker": [_MARKERS[kind] for kind in events["kind"]],
            "width": [3 if kind in DEATHS else 1 for kind in events["kind"]],
        } | {name: events[name].fillna("-").tolist() for name in _TEXTS}

"""The figures of a run's network."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from bokeh.models import LinearColorMapper, MultiLine, Plot, Rect, Text
from bokeh.models.annotations import ColorBar
from bokeh.palettes import Blues256

from dask_ballast.analysis.overview import Overview
from dask_ballast.dashboards.style import INK, MEGABYTE, columns, hover, name_ticks, panel, slots

Values = Callable[[pd.DataFrame], Any]
_LABELLED_WORKERS = 8


def sent(samples: pd.DataFrame) -> Any:
    return samples["sent_bytes"] / MEGABYTE


def rate(samples: pd.DataFrame) -> Any:
    # The last sample of a run may follow the one before at once.
    return (sent(samples).diff() / samples["time"].diff().clip(lower=0.05)).fillna(0)


class WorkerLines:
    """A line for each worker, in its colour."""

    def __init__(self, plot: Plot, values: Values, unit: str, colours: dict[str, str]) -> None:
        self.plot, self._values, self._colours = plot, values, colours
        self._source = columns("xs", "ys", "worker", "colour")
        width = 2 if len(colours) <= 12 else 1
        glyph = MultiLine(xs="xs", ys="ys", line_color="colour", line_width=width)
        lines = plot.add_glyph(self._source, glyph, name="lines")
        hover(plot, [lines], ("worker", "@worker"), ("at", "$snap_x{0.00} s"), (unit, "$snap_y{0,0.00}"))

    def show(self, run: Overview) -> None:
        self.draw(run.samples)

    def draw(self, samples: pd.DataFrame) -> None:
        parts = {str(name): part for name, part in samples.groupby("worker")}
        self._source.data = {
            "xs": [part["time"].to_numpy("float32") for part in parts.values()],
            "ys": [self._values(part).to_numpy("float32") for part in parts.values()],
            "worker": list(parts),
            "colour": [self._colours[name] for name in parts],
        }


class Pairs:
    """Who sent how much to whom."""

    def __init__(self, workers: list[str], height: int) -> None:
        names = [*workers, "scheduler", "client"]
        self._places = {name: at for at, name in enumerate(names)}
        ranges = slots(len(names)), slots(len(names), downward=True)
        self.plot = plot = panel("Who sent how much to whom (MB)", "to", "from", *ranges, height=height)
        name_ticks(plot.xaxis, names, 12, letters=9)
        name_ticks(plot.yaxis, names, 12)
        plot.ygrid.visible = False
        self._shades = LinearColorMapper(palette=Blues256[::-1][16:], low=0, high=1)
        self._source = source = columns("x", "y", "source", "target", "megabytes", "label", "ink")
        shade: Any = {"field": "megabytes", "transform": self._shades}
        cells = plot.add_glyph(source, Rect(x="x", y="y", width=1, height=1, fill_color=shade, line_color=None))
        hover(plot, [cells], ("from", "@source"), ("to", "@target"), ("sent", "@megabytes{0,0.000} MB"))
        if len(workers) <= _LABELLED_WORKERS:
            plot.add_glyph(
                source, Text(x="x", y="y", text="label", text_color="ink", anchor="center", text_font_size="11px")
            )
        else:
            plot.add_layout(ColorBar(color_mapper=self._shades, title="MB", width=8), "right")

    def show(self, run: Overview) -> None:
        pairs = run.pairs[run.pairs["source"].isin(self._places) & run.pairs["target"].isin(self._places)]
        megabytes = pairs["bytes"].to_numpy("float32") / np.float32(MEGABYTE)
        self._shades.high = high = float(megabytes.max(initial=1e-3))
        self._source.data = {
            "x": pairs["target"].map(self._places).to_numpy("int32"),
            "y": pairs["source"].map(self._places).to_numpy("int32"),
            "source": pairs["source"].tolist(),
            "target": pairs["target"].tolist(),
            "megabytes": megabytes,
            "label": [f"{value:,.0f}" if value >= 10 else f"{value:.2f}" for value in megabytes],
            "ink": ["white" if value > high / 2 else INK for value in megabytes],
        }

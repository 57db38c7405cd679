"""The look that all figures share."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

from bokeh.models import ColumnDataSource, HoverTool, Range1d
from bokeh.plotting import figure

# Okabe and Ito's colours, then Paul Tol's muted ones: both stay apart under colour blindness.
_PALETTE = (
    "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00",
    "#332288", "#999933", "#882255", "#44AA99", "#117733", "#777777",
)  # fmt: skip
MEGABYTE = 1e6


def natural(name: str) -> tuple[int, str]:
    """Sorts w2 before w10."""
    return len(name), name


def worker_colours(names: Iterable[str]) -> dict[str, str]:
    return dict(zip(sorted(set(names), key=natural), itertools.cycle(_PALETTE), strict=False))


def panel(x_label: str, y_label: str, x_range: Any, y_range: Any) -> figure:
    plot = figure(
        height=230,
        sizing_mode="stretch_width",
        x_range=x_range,
        y_range=y_range,
        tools="xpan,box_zoom,reset,save",
        toolbar_location="above",
        x_axis_label=x_label,
        y_axis_label=y_label,
        min_border_left=60,
    )
    plot.toolbar.autohide, plot.toolbar.logo = True, None
    plot.outline_line_color = None
    plot.grid.grid_line_color = "#ececec"
    plot.xgrid.visible = False
    plot.axis.axis_label_text_font_style = "normal"
    plot.axis.minor_tick_line_color = None
    plot.axis.axis_line_color = plot.axis.major_tick_line_color = "#999999"
    return plot


def hover(plot: figure, renderers: list[Any], *tooltips: tuple[str, str]) -> None:
    """Values come from data columns, which Bokeh escapes. No user's text goes into a template."""
    plot.add_tools(HoverTool(renderers=renderers, tooltips=list(tooltips), visible=False))


def columns(**data: Any) -> ColumnDataSource:
    return ColumnDataSource(data=data)


def from_zero(top: float) -> Range1d:
    return Range1d(start=0, end=top * 1.05 if top > 0 else 1)

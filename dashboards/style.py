"""The look that all figures share."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any

from bokeh.models import (
    Axis,
    BoxZoomTool,
    ColumnDataSource,
    DataRange1d,
    FixedTicker,
    Grid,
    HoverTool,
    LinearAxis,
    PanTool,
    PlainText,
    Plot,
    Range1d,
    ResetTool,
    SaveTool,
    Toolbar,
)
from bokeh.models.annotations import Title

# Okabe and Ito's colours, then Paul Tol's muted ones: both stay apart under colour blindness.
PALETTE = (
    "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00",
    "#332288", "#999933", "#882255", "#44AA99", "#117733", "#777777",
)  # fmt: skip
INK, GREY = "#222222", "#777777"
MEGABYTE = 1e6
_AXIS: dict[str, Any] = {
    "axis_label_text_font_style": "normal",
    "axis_label_text_font_size": "12px",
    "axis_line_color": "#999999",
    "major_tick_line_color": "#999999",
    "minor_tick_line_color": None,
}


def colours_of(names: Iterable[str]) -> dict[str, str]:
    """By position, except that w3 has one colour whichever other workers there are."""
    numbers = {name: int(name[1:]) if re.fullmatch(r"w[0-9]{1,6}", name) else at for at, name in enumerate(names)}
    return {name: PALETTE[number % len(PALETTE)] for name, number in numbers.items()}


def panel(
    title: str,
    x_label: str,
    y_label: str,
    x_range: Any = None,
    y_range: Any = None,
    height: int = 230,
    zooms: bool = False,
    x_axis: type[Axis] = LinearAxis,
) -> Plot:
    """Made of bare models: ``bokeh.plotting`` adds three times as many, and a page takes that much longer."""
    below, left = x_axis(axis_label=x_label, **_AXIS), LinearAxis(axis_label=y_label or None, **_AXIS)
    zoom = BoxZoomTool(dimensions="width") if zooms else None
    tools: list[Any] = [zoom, PanTool(dimensions="width"), ResetTool(), SaveTool()] if zooms else []
    return Plot(
        # A bare string between dollar signs would be typeset as mathematics.
        title=Title(text=PlainText(text=title), text_font_size="13px", text_color=INK) if title else None,
        x_range=x_range or from_zero(),
        y_range=y_range or from_zero(),
        below=[below],
        left=[left],
        center=[Grid(dimension=1, axis=left, grid_line_color="#ececec")],
        toolbar=Toolbar(tools=tools, active_drag=zoom, logo=None),
        toolbar_location="right" if zooms else None,
        sizing_mode="stretch_width",
        height=height,
        min_border_left=64,
        min_border_right=16,
        outline_line_color=None,
    )


def hover(plot: Plot, renderers: list[Any], *tooltips: tuple[str, str], **options: Any) -> None:
    """Values come from data columns, which Bokeh escapes. No user's text goes into a template."""
    plot.add_tools(HoverTool(renderers=renderers, tooltips=list(tooltips), visible=False, **options))


def columns(*empty: str, **data: Any) -> ColumnDataSource:
    return ColumnDataSource(data={name: [] for name in empty} | data)


def from_zero(top: float | None = None) -> Any:
    """Up to ``top``, or else following the data until the reader zooms."""
    if top is None:
        return DataRange1d(start=0, range_padding=0.06)
    return Range1d(start=0, end=top * 1.05 if top > 0 else 1)


def slots(count: int, downward: bool = False) -> Range1d:
    """A range for things at 0, 1, ..."""
    ends = (-0.6, max(count, 1) - 0.4)
    return Range1d(start=ends[downward], end=ends[not downward])


def name_ticks(axis: Any, names: Sequence[str], most: int, letters: int = 10) -> None:
    ticks = list(range(0, len(names), 1 + max(0, len(names) - 1) // most))
    axis.ticker = FixedTicker(ticks=ticks)
    axis.major_label_overrides = {at: PlainText(text=shortened(names[at], letters)) for at in ticks}


def shortened(name: str, letters: int) -> str:
    """Names that are alike, such as addresses, differ at the end."""
    return name if len(name) <= letters else f"{name[: letters // 3]}…{name[1 - (letters - letters // 3) :]}"

"""The look that all figures share."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from importlib.resources import files
from typing import Any

from bokeh.events import DoubleTap
from bokeh.models import (
    Axis,
    BasicTickFormatter,
    BoxZoomTool,
    ColumnDataSource,
    CustomJS,
    CustomJSHover,
    CustomJSTickFormatter,
    DataRange1d,
    FixedTicker,
    Grid,
    HoverTool,
    LinearAxis,
    LogAxis,
    PanTool,
    PlainText,
    Plot,
    Range1d,
    ResetTool,
    SaveTool,
    Toolbar,
)
from bokeh.models.annotations import Label, Title

# Okabe and Ito's colours, then Paul Tol's muted ones: both stay apart under colour blindness.
PALETTE = (
    "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00",
    "#332288", "#999933", "#882255", "#44AA99", "#117733", "#777777",
)  # fmt: skip
INK, GREY = "#222222", "#777777"
MEGABYTE = 1e6
_UNITS_JS = (files(__package__) / "units.js").read_text("utf-8")
_UNIT = r"(s|MB|MB/s)"
_AXIS: dict[str, Any] = {
    "axis_label_text_font_style": "normal",
    "axis_label_text_font_size": "12px",
    "axis_line_color": "#999999",
    "major_tick_line_color": "#999999",
    "minor_tick_line_color": None,
}


def colours_of(names: Iterable[str]) -> dict[str, str]:
    """A colour per worker, by position. A name such as w3 goes by its number, so it has one colour in every run."""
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
    drags: bool = False,
) -> Plot:
    """An empty figure. ``bokeh.plotting`` would create three times as many models, and slow the page accordingly.

    ``zooms`` adds drag-to-zoom with a toolbar, and ``drags`` adds it without one. A double click resets the zoom.
    """
    below, left = _axis(x_axis, x_label), _axis(LinearAxis, y_label)
    zoom = BoxZoomTool(dimensions="width") if zooms or drags else None
    tools: list[Any] = [zoom, PanTool(dimensions="width"), ResetTool(), SaveTool()] if zooms else [zoom] * drags
    plot = Plot(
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
    if zoom:
        # Bokeh's own double click undoes the zoom without a Reset event, so the server would not resend the full data.
        plot.js_on_event(DoubleTap, CustomJS(code="cb_obj.origin.reset.emit()"))
    return plot


def _axis(kind: type[Axis], label: str) -> Axis:
    """A label that ends in (s), (MB) or (MB/s) moves that unit to the ticks, scaled to suit their values."""
    if found := re.fullmatch(rf"(.*?) ?\({_UNIT}\)", label):
        return kind(axis_label=found[1] or None, formatter=unit_ticks(found[2], kind is LogAxis), **_AXIS)
    plain: Any = {"formatter": BasicTickFormatter(use_scientific=False)} if kind is LinearAxis else {}
    return kind(axis_label=label or None, **plain, **_AXIS)


def unit_ticks(unit: str, unit_per_tick: bool = False) -> CustomJSTickFormatter:
    top = "tick" if unit_per_tick else "Math.max(...ticks.map(Math.abs))"
    return CustomJSTickFormatter(code=f"{_UNITS_JS}return withUnit(tick, {top}, '{unit}', 9)")


def caption(plot: Plot) -> Label:
    """A label for changing text at the top of the frame. Changing a title would lay out the whole page again."""
    place: Any = {"x": 115, "y": 42 if plot.title else 21, "x_units": "canvas", "y_units": "canvas"}
    visuals: Any = {"text_font_size": "12px", "text_color": INK, "background_fill_color": "white"}
    plot.add_layout(label := Label(text="", name="caption", **place, **visuals))
    return label


def retitle(plot: Plot, title: str) -> None:
    shown: Any = plot.title
    if shown.text.text != title:
        shown.text = PlainText(text=title)


def hover(plot: Plot, renderers: list[Any], *tooltips: tuple[str, str], **options: Any) -> None:
    """Values come from data columns, which Bokeh escapes. Never put user text in ``tooltips``.

    ``@name{s}``, ``@name{MB}`` and ``@name{MB/s}`` are written in the unit that suits the value.
    """
    if fields := [name for _, tip in tooltips for name, _ in re.findall(rf"([@$]\w+){{{_UNIT}}}", tip)]:
        formatter = CustomJSHover(code=f"{_UNITS_JS}return withUnit(value, Math.abs(value), format, 3)")
        options["formatters"] = options.get("formatters", {}) | dict.fromkeys(fields, formatter)
    plot.add_tools(HoverTool(renderers=renderers, tooltips=list(tooltips), visible=False, **options))


def columns(*empty: str, **data: Any) -> ColumnDataSource:
    return ColumnDataSource(data={name: [] for name in empty} | data)


def from_zero(top: float | None = None) -> Any:
    """A range from 0 to just above ``top``. Without ``top``, it follows the data until the user zooms."""
    if top is None:
        return DataRange1d(start=0, range_padding=0.06)
    return Range1d(start=0, end=top * 1.05 if top > 0 else 1)


def slots(count: int, downward: bool = False) -> Range1d:
    """A range for ``count`` categories placed at 0, 1, ..."""
    ends = (-0.6, max(count, 1) - 0.4)
    return Range1d(start=ends[downward], end=ends[not downward])


def name_ticks(axis: Any, names: Sequence[str], most: int, chars: int = 10) -> None:
    """Label positions 0, 1, ... with at most ``most`` of the names, shortened as far as they stay distinct."""
    ticks = list(range(0, len(names), 1 + max(0, len(names) - 1) // most))
    while len({shortened(names[at], chars) for at in ticks}) < len({names[at] for at in ticks}):
        chars += 1 + chars // 8
    axis.ticker = FixedTicker(ticks=ticks)
    axis.major_label_overrides = {at: _plain(shortened(names[at], chars)) for at in ticks}


def _plain(label: str) -> Any:
    """Wrap a label in PlainText only if Bokeh could parse it as mathematics, since each model slows the page."""
    return PlainText(text=label) if re.search(r"[$\\]", label) else label


def shortened(name: str, chars: int) -> str:
    """Elide the middle, because similar names, such as addresses and task keys, differ at the end."""
    return name if len(name) <= chars else f"{name[: chars // 3]}…{name[1 - (chars - chars // 3) :]}"

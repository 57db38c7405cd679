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
_WRITTEN = (files(__package__) / "units.js").read_text("utf-8")
_UNIT = r"(s|MB|MB/s)"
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
    drags: bool = False,
) -> Plot:
    """Made of bare models: ``bokeh.plotting`` adds three times as many, and a page takes that much longer.

    One that ``zooms`` has a toolbar. One that only ``drags`` has none; a double click resets either.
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
        # Bokeh would step back without telling the server, which has sent only what was in view.
        plot.js_on_event(DoubleTap, CustomJS(code="cb_obj.origin.reset.emit()"))
    return plot


def _axis(kind: type[Axis], label: str) -> Axis:
    """A label that ends in (s), (MB) or (MB/s) gives its ticks that unit, or a larger or smaller as suits."""
    if found := re.fullmatch(rf"(.*?) ?\({_UNIT}\)", label):
        return kind(axis_label=found[1] or None, formatter=unit_ticks(found[2], kind is LogAxis), **_AXIS)
    plain: Any = {"formatter": BasicTickFormatter(use_scientific=False)} if kind is LinearAxis else {}
    return kind(axis_label=label or None, **plain, **_AXIS)


def unit_ticks(unit: str, each_its_own: bool = False) -> CustomJSTickFormatter:
    top = "tick" if each_its_own else "Math.max(...ticks.map(Math.abs))"
    return CustomJSTickFormatter(code=f"{_WRITTEN}return written(tick, {top}, '{unit}', 9)")


def caption(plot: Plot) -> Label:
    """Words at the top of the frame that may change. A change of title has the whole page laid out again."""
    place: Any = {"x": 115, "y": 42 if plot.title else 21, "x_units": "canvas", "y_units": "canvas"}
    look: Any = {"text_font_size": "12px", "text_color": INK, "background_fill_color": "white"}
    plot.add_layout(label := Label(text="", name="caption", **place, **look))
    return label


def retitle(plot: Plot, title: str) -> None:
    shown: Any = plot.title
    if shown.text.text != title:
        shown.text = PlainText(text=title)


def hover(plot: Plot, renderers: list[Any], *tooltips: tuple[str, str], **options: Any) -> None:
    """Values come from data columns, which Bokeh escapes. No user's text goes into a template.

    ``@name{s}``, ``@name{MB}`` and ``@name{MB/s}`` are written in the unit that suits the value.
    """
    if fields := [name for _, tip in tooltips for name, _ in re.findall(rf"([@$]\w+){{{_UNIT}}}", tip)]:
        written = CustomJSHover(code=f"{_WRITTEN}return written(value, Math.abs(value), format, 3)")
        options["formatters"] = options.get("formatters", {}) | dict.fromkeys(fields, written)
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
    while len({shortened(names[at], letters) for at in ticks}) < len({names[at] for at in ticks}):
        letters += 1 + letters // 8
    axis.ticker = FixedTicker(ticks=ticks)
    axis.major_label_overrides = {at: _plain(shortened(names[at], letters)) for at in ticks}


def _plain(label: str) -> Any:
    """A model only where the text could be taken for mathematics, since each one costs time."""
    return PlainText(text=label) if re.search(r"[$\\]", label) else label


def shortened(name: str, letters: int) -> str:
    """Names that are alike, such as addresses, differ at the end."""
    return name if len(name) <= letters else f"{name[: letters // 3]}…{name[1 - (letters - letters // 3) :]}"

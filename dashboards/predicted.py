"""A run's predictions, beside what was measured."""

from __future__ import annotations

from typing import Any

import numpy as np
from bokeh.models import HBar, Line, Plot, Range1d, Scatter, Segment, Text

from dask_ballast.analysis.overview import Overview
from dask_ballast.dashboards.blocks import Block, text
from dask_ballast.dashboards.spread import AXES, value_tip
from dask_ballast.dashboards.style import INK, MEGABYTE, PALETTE, columns, from_zero, hover, panel
from dask_ballast.prediction.results import Point, Prediction
from dask_ballast.store import units
from dask_ballast.store.enums import RunStatus
from dask_ballast.store.schema import WorkerShape

_MAX_PREDICTIONS = 12
_FIGURES = ("seconds", "peak_memory_bytes", "network_bytes")
_NOTE = (
    "Hatched bars are simulated by ballast predict, and were not measured. The line is the likely range of the time."
)


def shape_of(run: Overview) -> str:
    threads = run.threads
    shape = tuple(WorkerShape(int(np.nan_to_num(limit)), threads[name]) for name, limit in run.limits.items())
    return str(run.info["settings"].get("workers") or units.describe_shape(shape))


def predicted(run: Overview, predictions: list[Prediction]) -> list[Block]:
    if not predictions:
        return []
    note = _NOTE
    if len(predictions) > _MAX_PREDICTIONS:
        note += f" These are the last {_MAX_PREDICTIONS} of {len(predictions)}."
    predictions, figures = predictions[-_MAX_PREDICTIONS:], run.info.get("figures") or {}
    status, time = run.info["status"], units.duration(figures.get("seconds"))
    finished = status == RunStatus.OK
    measured = {
        "time": time if finished else f"ended as {status} after {time}",
        "spilled": units.size(figures.get("spilled_bytes")),
        "worker deaths": figures.get("worker_deaths") or "none",
    }
    setting = f"{shape_of(run)}, {run.info['strategy']}"
    rows: list[Any] = [("measured" if finished else "recorded", setting, measured, [])]
    rows += [(f"predicted {at}", each.label, each.lines(), each.caveats) for at, each in enumerate(predictions, 1)]
    labels = [f"measured: {setting}" if finished else f"{setting}: did not finish ({status})"]
    labels += [f"predicted {at}: {each.workers}, {each.strategy}" for at, each in enumerate(predictions, 1)]
    plots = [_bars(name, figures.get(name) if finished else None, predictions, labels) for name in _FIGURES]
    return [text("heading", "Predictions", note), text("predictions", rows), plots]


def worth_of_memory(curve: list[Point]) -> list[Block]:
    if not curve:
        return []
    knee, priced = next(point for point in curve if point.is_knee), curve[0].cost is not None
    note = "Simulated by ballast advise, under adaptive. The ring is the knee: "
    note += f"past {units.size(knee.limit_bytes)}, more memory saves under a tenth of the time."
    limits, plots = [point.limit_bytes / MEGABYTE for point in curve], []
    for name, title, unit in (
        ("seconds", "Time", "(s)"),
        ("cost", "Cost", "") if priced else ("gb_hours", "GB-hours reserved", ""),
    ):
        values = [getattr(point, name) for point in curve]
        plot = panel(title, "each worker's limit (MB)", unit, from_zero(max(limits)), from_zero(1.05 * max(values)))
        source = columns(x=limits, y=values, size=[16 if point.is_knee else 5 for point in curve])
        plot.add_glyph(source, Line(x="x", y="y", line_color=PALETTE[0], line_width=2, line_dash="dashed"))
        dots = plot.add_glyph(
            source, Scatter(x="x", y="y", size="size", line_color=PALETTE[0], fill_alpha=0.2), name="curve"
        )
        hover(plot, [dots], ("limit", "@x{MB}"), (title.lower(), "@y{s}" if unit else "@y"))
        plots.append(plot)
    return [text("heading", "What memory is worth", note), plots]


def _bars(name: str, measured: float | None, predictions: list[Prediction], labels: list[str]) -> Plot:
    title, unit, divisor = AXES[name]
    values = np.array([measured, *(None if each.failure else getattr(each, name) for each in predictions)], float)
    spans = [(at, each) for at, each in enumerate(predictions, 1) if name == "seconds" and not each.failure]
    top = max([np.nan_to_num(values).max() / divisor, *(each.seconds_high for _, each in spans)])
    plot = panel(title, unit, "", from_zero(top), Range1d(start=len(values) - 0.6, end=-0.75), 70 + 44 * len(values))
    plot.yaxis.visible = plot.ygrid.visible = False
    plot.min_border_left = 16
    count = len(predictions)
    source = columns(
        y=list(range(len(values))), value=values / divisor, label=labels,
        alpha=[0.9] + [0.15] * count, hatch=[" "] + ["/"] * count,
    )  # fmt: skip
    visuals: Any = {"fill_color": PALETTE[0], "line_color": PALETTE[0], "hatch_color": PALETTE[0]}
    glyph = HBar(y="y", right="value", height=0.4, fill_alpha="alpha", hatch_pattern="hatch", **visuals)
    hover(plot, [plot.add_glyph(source, glyph, name="predicted")], ("", "@label"), value_tip(name))
    plot.add_glyph(source, Text(x=0, y="y", text="label", x_offset=2, y_offset=-11, text_font_size="12px"))
    ends = columns(
        y=[at for at, _ in spans], low=[p.seconds_low for _, p in spans], high=[p.seconds_high for _, p in spans]
    )
    plot.add_glyph(ends, Segment(x0="low", x1="high", y0="y", y1="y", line_color=INK, line_width=2))
    return plot

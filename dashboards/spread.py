"""Figures over all the runs of an experiment."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from bokeh.models import BasicTicker, DataRange1d, FixedTicker, Line, Plot, Scatter

from dask_ballast.analysis.compare.intervals import typical
from dask_ballast.analysis.compare.summary import variant_labels
from dask_ballast.dashboards.blocks import Block, text
from dask_ballast.dashboards.style import (
    GREY,
    INK,
    MEGABYTE,
    PALETTE,
    columns,
    from_zero,
    hover,
    name_ticks,
    panel,
    slots,
)
from dask_ballast.store.enums import RunStatus
from dask_ballast.store.units import counted

# For each column of ``store.runs``: the figure's title, its axis label, and the divisor that gives the axis' unit.
AXES = {
    "seconds": ("Time", "(s)", 1),
    "peak_memory_bytes": ("Peak memory, all workers", "(MB)", MEGABYTE),
    "network_bytes": ("Sent between workers", "(MB)", MEGABYTE),
    "worker_deaths": ("Deaths", "workers", 1),
}
# Two figures fit side by side with labels up to this long.
LABEL_CHARS = 52
FAILED = "#D55E00"
_SPEED_UP_NOTE = "Computed from the times in the table. The grey dashed line is linear speed-up."
_DASHES = ("solid", "dashed", "dotted")


def dots(runs: pd.DataFrame, labels: pd.Series[str], name: str) -> Plot:
    """A dot for each run, and a bar at the geometric mean of those that finished."""
    title, unit, divisor = AXES[name]
    variants = list(labels.unique())
    rows, values = labels.map({label: at for at, label in enumerate(variants)}), runs[name] / divisor
    ranges = from_zero(values.max()), slots(len(variants), downward=True)
    ranges[0].start = -0.02 * ranges[0].end
    plot = panel(title, unit, "", *ranges, height=90 + 21 * len(variants))
    name_ticks(plot.yaxis, variants, len(variants), chars=2 * LABEL_CHARS)
    if name == "worker_deaths":
        plot.xaxis.ticker = BasicTicker(min_interval=1)
    ok = runs["status"] == RunStatus.OK
    means = values[ok].groupby(rows[ok]).agg(typical)
    mean_bars = columns(x=means.to_numpy(float), y=means.index.to_numpy())
    plot.add_glyph(mean_bars, Scatter(x="x", y="y", marker="dash", angle=np.pi / 2, size=16, line_color=INK))
    source = columns(
        value=values.to_numpy(float), row=rows.to_numpy(), run=runs["run_id"].tolist(), status=runs["status"].tolist(),
        marker=np.where(ok, "circle", "x").tolist(), colour=np.where(ok, PALETTE[0], FAILED).tolist(),
    )  # fmt: skip
    marks = plot.add_glyph(source, run_marker("value", "row", "colour"), name="spread")
    hover(plot, [marks], ("run", "@run"), ("status", "@status"), value_tip(name))
    return plot


def speed_up(runs: pd.DataFrame) -> list[Block]:
    """Empty unless a variant finished both on the fewest workers and on more."""
    if "workers" not in runs:
        return []
    runs = runs[(runs["status"] == RunStatus.OK) & runs["workers"].notna()]
    counts = runs["workers"].map(lambda shape: sum(map(int, re.findall(r"(\d+)x", shape))))
    runs, counts = runs[counts > 0], counts[counts > 0]
    if counts.nunique() < 2:
        return []
    least, most = counts.min(), counts.max()
    baseline = counted(least, "worker")
    plot = panel("", "workers", f"speed-up over {baseline}", DataRange1d(), height=320)
    plot.xaxis.ticker = FixedTicker(ticks=sorted(set(counts.tolist())))
    plot.add_glyph(
        columns(x=[least, most], y=[1, most / least]), Line(x="x", y="y", line_color=GREY, line_dash="dashed")
    )
    # Different shapes with the same worker count (2x1GB, 2x2GB) get separate lines. A line's baseline is the same
    # unit shape on the fewest workers, or else the only shape that ran on that many.
    unit_shapes = (
        runs["workers"].map(_unit_shape)
        if (runs["workers"].groupby(counts).nunique() > 1).any()
        else counts.map(lambda _: "")
    )
    means = (
        runs["seconds"].groupby([variant_labels(runs, without="workers"), unit_shapes, counts]).agg(typical).unstack()
    )
    lines, no_baseline = {}, []
    for (variant, unit_shape), times in zip(means.index, means.to_numpy(float), strict=True):
        baselines, label = means.loc[variant, least].dropna(), f"{variant}{unit_shape}"
        if len(baselines) == 1 or unit_shape in baselines:
            known = ~np.isnan(times)
            lines[label] = means.columns[known], baselines.get(unit_shape, baselines.iloc[0]) / times[known]
        else:
            no_baseline.append(label)
    if not any(max(sizes) > least for sizes, _ in lines.values()):
        return []
    missing_note = f" No run of {'; '.join(no_baseline)} finished on {baseline}." * bool(no_baseline)
    heading = text("heading", "Speed-up", _SPEED_UP_NOTE + missing_note, 3)
    return [heading, curves(plot, lines, ("workers", "@x"), ("speed-up", "@y{0.00}")), [plot]]


def _unit_shape(shape: str) -> str:
    """A label suffix with the shape reduced to lowest terms, so that 2x1GB and 4x1GB both give 1x1GB."""
    common = math.gcd(*map(int, re.findall(r"(\d+)x", shape)))
    return ", in units of " + re.sub(r"(\d+)x", lambda found: f"{int(found[1]) // common}x", shape)


def value_tip(figure: str) -> tuple[str, str]:
    title, unit, _ = AXES[figure]
    return title.lower(), f"@value{{{unit[1:-1]}}}" if unit.startswith("(") else "@value"


def run_marker(x: str, y: str, colour: str) -> Scatter:
    return Scatter(x=x, y=y, marker="marker", size=8, line_color=colour, fill_color=colour, fill_alpha=0.4)


def line_style(at: int) -> dict[str, Any]:
    return {"line_color": PALETTE[at % len(PALETTE)], "line_dash": _DASHES[at // len(PALETTE) % len(_DASHES)]}


def line_legend(labels: list[str]) -> Block:
    styles = [line_style(at) for at in range(len(labels))]
    dashes = ["" if style["line_dash"] == "solid" else f" ({style['line_dash']})" for style in styles]
    return text("legend", [(a + b, c["line_color"]) for a, b, c in zip(labels, dashes, styles, strict=True)])


def curves(plot: Plot, points: Mapping[str, tuple[object, object]], *tooltips: tuple[str, str]) -> Block:
    """Draw a line for each entry of ``points``, and return the legend."""
    lines: list[Any] = []
    for at, (label, (x, y)) in enumerate(points.items()):
        source = columns(x=np.asarray(x, float), y=np.asarray(y, float))
        lines.append(plot.add_glyph(source, Line(x="x", y="y", line_width=2, **line_style(at)), name=label))
        if len(source.data["x"]) == 1:
            lines.append(
                plot.add_glyph(
                    source, Scatter(x="x", y="y", size=8, fill_color=line_style(at)["line_color"]), name=label
                )
            )
    hover(plot, lines, ("variant", "$name"), *tooltips)
    return line_legend(list(points))

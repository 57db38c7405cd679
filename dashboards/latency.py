"""The figures of queries: how long they took, and how many were answered each second."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from bokeh.models import BasicTicker, DataRange1d, FixedTicker, LogAxis, LogScale, NoOverlap, Plot, Quad

from dask_ballast.analysis.compare.intervals import typical
from dask_ballast.analysis.runs import Run
from dask_ballast.dashboards.blocks import Block, text
from dask_ballast.dashboards.spread import curves
from dask_ballast.dashboards.style import PALETTE, columns, hover, panel
from dask_ballast.store.units import duration

_PERCENTS = np.concatenate([np.arange(99), np.linspace(99, 100, 11)]).tolist()
_MIN_SECONDS = 1e-6  # a log axis has no zero
_RATE_BINS = 50
_TICKS = [first * 10.0**power for power in range(-6, 6) for first in (1, 2, 3, 5)]


def of_variants(runs: Mapping[str, Sequence[Run]]) -> list[Block]:
    """A latency curve per variant. Percentiles are averaged over runs like the table's p95, so the two agree."""
    latencies = {
        label: [table["latency_seconds"] for run in each if len(table := run.queries)] for label, each in runs.items()
    }
    if not any(latencies.values()):
        return []
    plot, legend = _distribution({label: each for label, each in latencies.items() if each}, 340)
    note = "From each query's scheduled arrival. Each percentile is the geometric mean over the finished runs."
    if missing := [label for label, each in latencies.items() if not each]:
        note += f" No run finished of {'; '.join(missing)}."
    return [text("heading", "Latency", note, 3), legend, [plot]]


def of_run(run: Run) -> list[Block]:
    if (queries := run.queries).empty:
        return []
    plot, _ = _distribution({"this run": [queries["latency_seconds"]]}, 260)
    answered = queries["arrival"] + queries["latency_seconds"]
    counts, edges = np.histogram(answered, min(_RATE_BINS, len(queries)), (0, answered.max()))
    title = f"Queries answered, in steps of {duration(edges[1])}"
    rates = panel(title, "since the first arrived (s)", "queries a second", height=260)
    source = columns(left=edges[:-1], right=edges[1:], rate=counts / np.diff(edges))
    bars = Quad(left="left", right="right", bottom=0, top="rate", fill_color=PALETTE[0], line_color="white")
    hover(rates, [rates.add_glyph(source, bars, name="answered")], ("at", "@left{s}"), ("a second", "@rate{0,0}"))
    return [text("heading", "Queries", "Latency counts from each query's scheduled arrival."), [plot, rates]]


def _distribution(latencies: Mapping[str, Sequence[pd.Series[float]]], height: int) -> tuple[Plot, Block]:
    plot = panel("", "latency (s)", "answered within it (%)", DataRange1d(), height=height, zooms=True, x_axis=LogAxis)
    plot.x_scale = LogScale()
    lines = {}
    for label, runs in latencies.items():
        by_run = np.array([np.percentile(each, _PERCENTS) for each in runs])
        lines[label] = np.maximum([typical(column) for column in by_run.T], _MIN_SECONDS), _PERCENTS
    low, high = min(seconds[0] for seconds, _ in lines.values()), max(seconds[-1] for seconds, _ in lines.values())
    # Below two decades, Bokeh's log ticker leaves the left half of the axis without ticks, so use _TICKS.
    # A range that contains fewer than three of those gets linear ticks.
    ticks = FixedTicker(ticks=_TICKS) if sum(low <= tick <= high for tick in _TICKS) >= 3 else BasicTicker()
    plot.xaxis.ticker, plot.xaxis.major_label_policy = ticks, NoOverlap()
    return plot, curves(plot, lines, ("latency", "@x{s}"), ("queries", "@y{0.0}%"))

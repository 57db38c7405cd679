"""The figures of a run's memory."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pandas as pd
from bokeh.models import Image, Line, LinearColorMapper, Range1d, VArea, VStrip
from bokeh.models.annotations import ColorBar, Span
from bokeh.palettes import Cividis256

from dask_ballast.analysis.explain.findings import pauses
from dask_ballast.analysis.overview import Overview
from dask_ballast.analysis.thinning import stretch_seconds
from dask_ballast.dashboards.marks import Marks
from dask_ballast.dashboards.style import INK, MEGABYTE, columns, hover, name_ticks, panel, shortened, slots
from dask_ballast.store import units
from dask_ballast.store.enums import DEATHS

_MAP_STRETCHES = 128


class WorkerMemory:
    """One worker's managed, other and spilled memory, stacked, against its own limit."""

    def __init__(self, name: str, limit_bytes: float, colour: str, time: Any) -> None:
        self._name, self._limit = name, limit_bytes / MEGABYTE
        limit = "no limit" if math.isnan(limit_bytes) else f"limit {units.size(limit_bytes)}"
        self._height = Range1d(start=0, end=1)
        self.plot = plot = panel(f"{shortened(name, 22)}, {limit}", "time (s)", "MB", time, self._height, height=200)
        self._paused = columns("start", "stop")
        plot.add_glyph(
            self._paused, VStrip(x0="start", x1="stop", fill_color="#F0E442", fill_alpha=0.4, line_color=None)
        )
        self._source = source = columns("time", "managed", "other", "rss", "spilled", "top", "peak")
        plot.add_glyph(source, VArea(x="time", y1=0, y2="managed", fill_color=colour, fill_alpha=0.9))
        plot.add_glyph(source, VArea(x="time", y1="managed", y2="rss", fill_color=colour, fill_alpha=0.3))
        plot.add_glyph(source, VArea(x="time", y1="rss", y2="top", fill_color="#e6e6e6", hatch_pattern="/"))
        line = plot.add_glyph(source, Line(x="time", y="peak", line_color=colour, line_width=1.5), name="memory")
        if not math.isnan(limit_bytes):
            plot.add_layout(Span(location=self._limit, line_color=INK, line_dash="dashed"))
        sizes = [(part, f"@{part}{{0,0}} MB") for part in ("peak", "managed", "other", "spilled")]
        hover(plot, [line], ("at", "@time{0.00} s"), *sizes, mode="vline")
        self._marks = Marks(plot, DEATHS)

    def show(self, run: Overview) -> None:
        samples = with_ends(run.samples[run.samples["worker"] == self._name], run.events)
        rss, managed, spilled, peak = (
            np.nan_to_num(samples[f"{part}_bytes"].to_numpy("float32")) / np.float32(MEGABYTE)
            for part in ("rss", "managed", "spilled", "memory")
        )
        managed = np.minimum(managed, rss)  # Dask's sizes are estimates
        parts = {"managed": managed, "other": rss - managed, "rss": rss, "spilled": spilled, "top": rss + spilled}
        self._source.data = {"time": samples["time"].to_numpy("float32"), "peak": peak, **parts}
        highest = float(np.nanmax([self._limit, peak.max(initial=1), (rss + spilled).max(initial=1)]))
        self._height.end = self._height.reset_end = 1.08 * highest
        paused = pauses(run.events[run.events["worker"] == self._name], run.seconds)
        self._paused.data = {"start": paused["time"].tolist(), "stop": (paused["time"] + paused["seconds"]).tolist()}
        self._marks.show(run.events, {self._name: highest if math.isnan(self._limit) else self._limit})


class MemoryMap:
    """Every worker's greatest share of its limit in each stretch of time, for clusters too large for a figure each."""

    def __init__(self, names: list[str], time: Any) -> None:
        self._rows = {name: at for at, name in enumerate(names)}
        height = min(520, 130 + 12 * len(names))
        self.plot = plot = panel("All workers", "time (s)", "worker", time, slots(len(names), True), height=height)
        name_ticks(plot.yaxis, names, 20)
        self._source = columns("image", "seconds")
        shades = LinearColorMapper(palette=Cividis256[::-1], low=0, high=100, nan_color="white")
        glyph = Image(image="image", x=0, y=-0.5, dw="seconds", dh=len(names), color_mapper=shades)
        image = plot.add_glyph(self._source, glyph)
        plot.add_layout(ColorBar(color_mapper=shades, title="peak memory (% of the limit)", height=8), "below")
        hover(plot, [image], ("worker number", "$y{0}"), ("at", "$x{0.0} s"), ("peak", "@image{0}% of the limit"))
        self._marks = Marks(plot, DEATHS)

    def show(self, run: Overview) -> None:
        width = max(0.25, stretch_seconds(run.seconds, _MAP_STRETCHES))
        image = np.full((len(self._rows), int(run.seconds / width) + 1), np.nan, np.float32)
        cells = (run.samples["worker"].map(self._rows).to_numpy(int), (run.samples["time"] // width).to_numpy(int))
        np.fmax.at(image, cells, 100 * _shares(run).to_numpy("float32"))
        self._source.data = {"image": [image], "seconds": [image.shape[1] * width]}
        self._marks.show(run.events, self._rows)


def with_ends(samples: pd.DataFrame, events: pd.DataFrame) -> pd.DataFrame:
    """A dead worker holds nothing until it is back, where a straight line would show it draining."""
    deaths = events.loc[events["kind"].isin(DEATHS) & events["worker"].isin(samples["worker"]), ["time", "worker"]]
    if deaths.empty:
        return samples
    empty = deaths.assign(**dict.fromkeys(["rss_bytes", "managed_bytes", "spilled_bytes", "memory_bytes"], 0))
    return pd.concat([samples, empty], ignore_index=True).sort_values("time", kind="stable")


def most_pressed(run: Overview, count: int) -> list[str]:
    """The workers that died, then those that came nearest to their limits."""
    shares = _shares(run).groupby(run.samples["worker"]).max()
    died = set(run.events.loc[run.events["kind"].isin(DEATHS), "worker"])
    chosen = sorted(run.limits, key=lambda name: (name not in died, -shares.get(name, 0)))[:count]
    return [name for name in run.limits if name in chosen]


def _shares(run: Overview) -> pd.Series[float]:
    """A worker without a limit is held against the greatest peak."""
    memory = run.samples["memory_bytes"]
    return memory / run.samples["worker"].map(run.limits).astype(float).fillna(memory.max())

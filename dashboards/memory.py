"""The figures of a run's memory."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pandas as pd
from bokeh.models import BasicTicker, HSpan, Image, Line, LinearColorMapper, Range1d
from bokeh.models.annotations import ColorBar
from bokeh.models.glyphs import Patches
from bokeh.palettes import Cividis256

from dask_ballast.analysis.explain.findings import pauses
from dask_ballast.analysis.occupancy import last_moments, lives, occupancy
from dask_ballast.analysis.overview import Overview
from dask_ballast.analysis.thinning import stretch_seconds
from dask_ballast.dashboards.marks import Marks
from dask_ballast.dashboards.style import GREY, INK, MEGABYTE, columns, hover, name_ticks, panel, shortened, slots
from dask_ballast.mapping.memory import Thresholds
from dask_ballast.store import units
from dask_ballast.store.enums import DEATHS, Cause

_MAP_BINS = 128
_AREA_COLUMNS = ("xs", "ys", "colour", "alpha", "hatch")
# Dask's spill, pause and terminate fractions, for runs that did not record their workers' thresholds.
_DEFAULT_THRESHOLDS = Thresholds()[1:4]
MEMORY_NOTE = (
    "From the bottom: unmanaged (grey), results (solid), running tasks (pale); then, on disk, overflow (dotted) "
    "and spilled results (hatched). The solid line is the process's peak between samples. "
    "The dashed line is the limit, and the dotted lines are the spill, pause and terminate thresholds. "
    "A yellow band is a pause and a cross is a death."
)
# In stacking order: fill colour (None for the worker's colour), alpha and hatch pattern.
_PARTS = {
    "unmanaged": ("#d4d4d4", 1, " "),
    "results": (None, 0.95, " "),
    "tasks": (None, 0.4, " "),
    "overflowed": (None, 0.15, "."),
    "spilled": ("white", 0, "/"),
}
_ON_DISK = {"overflowed": "overflow on disk now", "spilled": "spilled results on disk now"}


class MemoryStack:
    """One worker's memory as stacked areas, with its limit and thresholds."""

    def __init__(self, name: str, limit_bytes: float, colour: str, time: Any, drags: bool) -> None:
        self._name, self._limit, self._colour = name, limit_bytes / MEGABYTE, colour
        limit = "no limit" if math.isnan(limit_bytes) else f"limit {units.size(limit_bytes)}"
        self._height = Range1d(start=0, end=1)
        title = f"{shortened(name, 22)}, {limit}"
        self.plot = plot = panel(title, "time (s)", "(MB)", time, self._height, height=200, drags=drags)
        plot.xaxis.ticker = BasicTicker(desired_num_ticks=3)
        plot.ygrid.visible = False
        self._areas = columns(*_AREA_COLUMNS)
        visuals: Any = {"fill_color": "colour", "fill_alpha": "alpha", "hatch_pattern": "hatch", "hatch_color": GREY}
        plot.add_glyph(self._areas, Patches(xs="xs", ys="ys", line_color=None, hatch_scale=6, **visuals))
        self._source = columns("time", "peak", *_PARTS)
        line = plot.add_glyph(self._source, Line(x="time", y="peak", line_color=colour, line_width=1.5), name="memory")
        self._lines = columns("y", "dash", "colour")
        if not math.isnan(limit_bytes):
            plot.add_glyph(self._lines, HSpan(y="y", line_color="colour", line_dash="dash"), name="limits")
        sizes = [(_ON_DISK.get(part, part), f"@{part}{{MB}}") for part in ("peak", *_PARTS)]
        hover(plot, [line], ("at", "@time{0,0.00} s"), *sizes, mode="vline")
        # Created at the first death: a renderer costs the browser time even when it is empty.
        self._marks: Marks | None = None

    def show(self, run: Overview) -> None:
        shares = [share for share in run.info.get("thresholds", {}).get(self._name, _DEFAULT_THRESHOLDS) if share]
        heights = [share * self._limit for share in (1, *shares)]
        if not math.isnan(self._limit) and heights != self._lines.data["y"]:
            dots = len(shares)
            self._lines.data = {"y": heights, "dash": ["dashed", *["dotted"] * dots], "colour": [INK, *[GREY] * dots]}
        samples, bars, events = (rows[rows["worker"] == self._name] for rows in (run.samples, run.bars, run.events))
        data: dict[str, list[Any]] = {name: [] for name in ("time", "peak", *_PARTS)}
        areas, highest = [], float(np.nan_to_num(self._limit, nan=1))
        for life in lives(samples, events):
            time, floor = life["time"].to_numpy(float), np.zeros(len(life))
            parts = {name: part / MEGABYTE for name, part in occupancy(life, bars, run.threads[self._name]).items()}
            for name, (colour, alpha, hatch) in _PARTS.items():
                if parts[name].any():
                    outline = np.r_[time, time[::-1]], np.r_[floor, (floor + parts[name])[::-1]]
                    areas.append((*outline, colour or self._colour, alpha, hatch))
                floor = floor + parts[name]
            peak = life["memory_bytes"].to_numpy(float) / MEGABYTE
            highest = max(highest, peak.max(), floor.max())
            for name, values in {"time": time, "peak": peak, **parts}.items():
                # A NaN before each restart breaks the line.
                data[name] += [[time[0] if name == "time" else np.nan]] * bool(data[name]) + [values]
        self._source.data = {name: np.concatenate(each or [[]]) for name, each in data.items()}
        if len(events):
            for start, seconds in pauses(events, run.seconds)[["time", "seconds"]].to_numpy():
                band = np.array([start, start, start + seconds, start + seconds]), np.array([0, 2, 2, 0]) * highest
                areas.append((*band, "#F0E442", 0.4, " "))
        self._areas.data = {name: [area[at] for area in areas] for at, name in enumerate(_AREA_COLUMNS)}
        self._height.end = self._height.reset_end = 1.08 * highest
        if self._marks or events["kind"].isin(DEATHS).any():
            self._marks = self._marks or Marks(self.plot, DEATHS)
            self._marks.show(run, {self._name: highest if math.isnan(self._limit) else self._limit})


class MemoryMap:
    """A heat map of peak memory over limit, by worker and time bin, for clusters too large for a figure per worker."""

    def __init__(self, names: list[str], time: Any) -> None:
        self._rows = {name: at for at, name in enumerate(names)}
        height = min(520, 130 + 12 * len(names))
        self.plot = plot = panel("All workers", "time (s)", "worker", time, slots(len(names), True), height, zooms=True)
        name_ticks(plot.yaxis, names, 20)
        self._source = columns("image", "start", "seconds")
        shades = LinearColorMapper(palette=Cividis256[::-1], low=0, high=100, nan_color="white")
        glyph = Image(image="image", x="start", y=-0.5, dw="seconds", dh=len(names), color_mapper=shades)
        image = plot.add_glyph(self._source, glyph)
        plot.add_layout(ColorBar(color_mapper=shades, title="peak memory (% of the limit)", height=8), "below")
        hover(plot, [image], ("worker number", "$y{0}"), ("at", "$x{0.0} s"), ("peak", "@image{0}% of the limit"))
        self._marks = Marks(plot, DEATHS)

    def show(self, run: Overview) -> None:
        start, end = max(0, run.span[0]), run.span[1]
        # A bin narrower than the sampling interval could be empty, which would look like a death.
        shown = run.samples["time"].between(start, end)
        min_width = 2 * (end - start) * len(self._rows) / max(1, shown.sum())
        width = max(0.25, stretch_seconds(end - start, _MAP_BINS), stretch_seconds(min(min_width, end / 16), 1))
        first = int(start // width)
        image = np.full((len(self._rows), max(1, int(end // width) - first + 1)), np.nan, np.float32)
        bins = (run.samples["time"] // width).to_numpy(int) - first
        inside = (bins >= 0) & (bins < image.shape[1])
        cells = run.samples["worker"].map(self._rows).to_numpy(int)[inside], bins[inside]
        np.fmax.at(image, cells, 100 * _limit_fractions(run).to_numpy("float32")[inside])
        self._source.data = {"image": [image], "start": [first * width], "seconds": [image.shape[1] * width]}
        self._marks.show(run, self._rows)


def with_gaps(samples: pd.DataFrame, events: pd.DataFrame) -> pd.DataFrame:
    """Add a sample at each death, and a NaN row wherever a worker left, which breaks its line until it returns."""
    left = events.loc[events["kind"].isin(list(Cause)) & events["worker"].isin(samples["worker"]), ["time", "worker"]]
    samples = pd.concat([samples, last_moments(samples, events)]) if len(left) else samples
    return pd.concat([samples, left], ignore_index=True).sort_values("time", kind="stable") if len(left) else samples


def nearest_to_limit(run: Overview, count: int) -> list[str]:
    """The workers that died, then those that came nearest to their limits."""
    shares = _limit_fractions(run).groupby(run.samples["worker"]).max()
    died = set(run.events.loc[run.events["kind"].isin(DEATHS), "worker"])
    chosen = sorted(run.limits, key=lambda name: (name not in died, -shares.get(name, 0)))[:count]
    return [name for name in run.limits if name in chosen]


def _limit_fractions(run: Overview) -> pd.Series[float]:
    """Each sample's memory as a fraction of its worker's limit, or of the run's highest sample if it has no limit."""
    memory = run.samples["memory_bytes"]
    return memory / run.samples["worker"].map(run.limits).astype(float).fillna(memory.max())

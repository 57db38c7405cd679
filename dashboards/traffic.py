"""The figures of a run's network."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from bokeh.models import CustomJSHover, Image, LinearColorMapper, MultiLine, Plot, Text
from bokeh.models.annotations import ColorBar, Label
from bokeh.palettes import Blues256

from dask_ballast.analysis.overview import Overview
from dask_ballast.analysis.thinning import stretch_seconds
from dask_ballast.dashboards.memory import with_gaps
from dask_ballast.dashboards.style import (
    INK,
    MEGABYTE,
    caption,
    columns,
    hover,
    name_ticks,
    panel,
    retitle,
    slots,
    unit_ticks,
)
from dask_ballast.store import units

Values = Callable[[pd.DataFrame], Any]
_LABELLED_WORKERS = 8
# Per figure, divided among its workers.
_MAX_POINTS = 4000
_PAIRS_TITLE = "Who sent how much to whom"


def sent(samples: pd.DataFrame) -> Any:
    return samples["sent_bytes"] / MEGABYTE


def rate(samples: pd.DataFrame) -> Any:
    # The interval is clipped because a run's last sample can come right after the previous one.
    steps = samples.groupby("worker")[["sent_bytes", "time"]].diff()
    return sent(steps) / steps["time"].clip(lower=0.05)


def both_ways(pairs: pd.DataFrame) -> pd.DataFrame:
    """A row per unordered pair: both names, the bytes in each direction and their total, the largest first."""
    forth = pairs["source"] < pairs["target"]
    ends = [pairs["source"].where(forth, pairs["target"]), pairs["target"].where(forth, pairs["source"])]
    sizes = pd.DataFrame({"forth": pairs["bytes"] * forth, "back": pairs["bytes"] * ~forth, "total": pairs["bytes"]})
    return sizes.groupby(ends).sum().sort_values("total", ascending=False).reset_index()


class WorkerLines:
    """A line for each worker, in its colour."""

    def __init__(self, plot: Plot, values: Values, unit: str, colours: dict[str, str], what: str = "sent") -> None:
        self.plot, self._values, self._colours = plot, values, colours
        self._caption: Label | None = None
        self._source = columns("xs", "ys", "worker", "colour")
        width = 2 if len(colours) <= 12 else 1
        glyph = MultiLine(xs="xs", ys="ys", line_color="colour", line_width=width)
        lines = plot.add_glyph(self._source, glyph, name="lines")
        hover(plot, [lines], ("worker", "@worker"), ("at", "$snap_x{0.00} s"), (what, f"$snap_y{{{unit}}}"))

    def show(self, run: Overview) -> None:
        samples, (start, end) = run.samples, run.span
        margin = max(0.3, (end - start) / 20)
        samples = samples[samples["time"].between(start - margin, end + margin)]
        if len(samples) > _MAX_POINTS:
            # sent_bytes is cumulative, so keeping each bin's last sample loses no bytes. A rate is then the bin's mean.
            width = stretch_seconds(end - start, max(32, _MAX_POINTS // len(self._colours)))
            last = ~samples.assign(time=samples["time"] // width).duplicated(["worker", "time"], keep="last")
            samples = samples[last | ~samples.duplicated("worker")]
            self._caption = self._caption or caption(self.plot)
            self._caption.text = f"in steps of {units.duration(width)}"
        elif self._caption:
            self._caption.text = ""
        self.draw(with_gaps(samples, run.events))

    def draw(self, samples: pd.DataFrame) -> None:
        rows = samples.groupby("worker").indices
        time, values = samples["time"].to_numpy(float), self._values(samples).to_numpy("float32")
        self._source.data = {
            "xs": [time[each] for each in rows.values()],
            "ys": [values[each] for each in rows.values()],
            "worker": list(rows),
            "colour": [self._colours[str(name)] for name in rows],
        }


class Pairs:
    """Who sent how much to whom. It is an image, since a hundred workers make ten thousand cells."""

    def __init__(self, workers: list[str], height: int) -> None:
        names = list(dict.fromkeys([*workers, "scheduler", "client"]))
        self._positions = {name: at for at, name in enumerate(names)}
        ranges = slots(len(names)), slots(len(names), downward=True)
        self.plot = plot = panel(_PAIRS_TITLE, "to", "from", *ranges, height=height)
        name_ticks(plot.xaxis, names, 12, chars=9)
        name_ticks(plot.yaxis, names, 12)
        plot.ygrid.visible = False
        self._shades = LinearColorMapper(palette=Blues256[::-1][16:], low=0, high=1, nan_color="white")
        self._source = columns("image", "total")
        image = Image(image="image", x=-0.5, y=-0.5, dw=len(names), dh=len(names), color_mapper=self._shades)
        named = CustomJSHover(args={"names": names}, code="return names[Math.round(value)]")
        hover(
            plot, [plot.add_glyph(self._source, image, name="pairs")], ("from", "$y{name}"), ("to", "$x{name}"),
            ("sent", "@image{MB}"), ("both ways", "@total{MB}"), formatters={"$x": named, "$y": named},
        )  # fmt: skip
        self._labels = columns("x", "y", "label", "ink") if len(workers) <= _LABELLED_WORKERS else None
        if self._labels:
            visuals: Any = {"text_color": "ink", "anchor": "center", "text_font_size": "11px"}
            plot.add_glyph(self._labels, Text(x="x", y="y", text="label", **visuals))
        else:
            plot.add_layout(ColorBar(color_mapper=self._shades, formatter=unit_ticks("MB"), width=8), "right")

    def show(self, run: Overview) -> None:
        known = run.pairs["source"].isin(self._positions) & run.pairs["target"].isin(self._positions)
        pairs, others = run.pairs[known], run.pairs.loc[~known, "bytes"].sum()
        retitle(self.plot, _PAIRS_TITLE + f", without {units.size(others)} of unknown ends" * bool(others))
        x, y = (pairs[end].map(self._positions).to_numpy("int32") for end in ("target", "source"))
        image = np.full((len(self._positions),) * 2, np.nan, np.float32)
        image[y, x] = megabytes = pairs["bytes"].to_numpy(float) / MEGABYTE
        self._shades.high = high = float(megabytes.max(initial=1e-3))
        self._source.data = {"image": [image], "total": [np.nan_to_num(image) + np.nan_to_num(image.T)]}
        if self._labels:
            inks = ["white" if value > high / 2 else INK for value in megabytes]
            self._labels.data = {"x": x, "y": y, "label": list(map(units.size, pairs["bytes"])), "ink": inks}

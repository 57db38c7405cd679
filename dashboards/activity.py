"""The figures of what a run's workers did."""

from __future__ import annotations

from typing import Any

import numpy as np
from bokeh.models import BasicTicker, DataRange1d, HBar, VBar
from bokeh.transform import stack

from dask_ballast.analysis.overview import Overview
from dask_ballast.dashboards.marks import Marks
from dask_ballast.dashboards.style import INK, MEGABYTE, columns, hover, name_ticks, panel, slots
from dask_ballast.store.enums import TaskStatus

# Shades of one grey, since colours stand for workers.
STEP_PARTS = {"compute": ("computing", "#3b4450"), "transfer": ("transfer", "#8c98a8"), "wait": ("waiting", "#d9dee5")}
_MOST_STEPS = 200


class Timeline:
    def __init__(self, colours: dict[str, str], time: Any) -> None:
        self._colours = colours
        self._rows = {name: at for at, name in enumerate(colours)}
        height = min(560, 90 + 26 * len(colours))
        self.plot = plot = panel("", "time (s)", "worker", time, slots(len(colours), downward=True), height, zooms=True)
        name_ticks(plot.yaxis, list(colours), 20)
        plot.ygrid.visible = False
        self._source = columns("y", "start", "stop", "colour", "edge", "alpha", "key", "status", "count", "peak")
        look: Any = {"fill_color": "colour", "fill_alpha": "alpha", "line_color": "edge", "line_width": 0.6}
        bars = plot.add_glyph(self._source, HBar(y="y", height=0.7, left="start", right="stop", **look), name="tasks")
        hover(
            plot, [bars], ("task", "@key"), ("peak memory", "@peak{0,0.0} MB"), ("status", "@status"),
            ("from", "@start{0.000} s to @stop{0.000} s"), ("attempts in this bar", "@count"), limit=3,
        )  # fmt: skip
        self._marks = Marks(plot)

    def show(self, run: Overview) -> None:
        bars = run.bars
        peak = bars["peak_bytes"].to_numpy("float32") / np.float32(MEGABYTE)
        known = np.nan_to_num(peak)
        colour = bars["worker"].map(self._colours)
        self._source.data = {
            "y": bars["worker"].map(self._rows).to_numpy("int32"),
            "start": bars["start"].to_numpy("float64"),
            "stop": bars["stop"].to_numpy("float64"),
            "colour": colour.where(bars["status"] == TaskStatus.OK, INK).tolist(),
            "edge": colour.tolist(),
            "alpha": 0.25 + 0.55 * known / known.max(initial=1),
            "key": [key[:80] for key in bars["key"]],
            "status": bars["status"].tolist(),
            "count": bars["count"].to_numpy("int32"),
            "peak": peak,
        }
        self._marks.show(run.events, self._rows)


class Work:
    def __init__(self, title: str, colours: dict[str, str], seconds: Any = None, height: int = 230) -> None:
        self._colours = colours
        self.plot = plot = panel(title, "worker", "time in tasks (s)", slots(len(colours)), seconds, height=height)
        name_ticks(plot.xaxis, list(colours), 10, letters=7)
        self._source = columns("at", "worker", "seconds", "count", "colour")
        bars = plot.add_glyph(
            self._source, VBar(x="at", top="seconds", width=0.7, fill_color="colour", line_color=None)
        )
        hover(plot, [bars], ("worker", "@worker"), ("in tasks", "@seconds{0.00} s"), ("attempts", "@count{0,0}"))

    def show(self, run: Overview) -> None:
        work = run.work.set_index("worker").reindex(list(self._colours), fill_value=0)
        self._source.data = {
            "at": list(range(len(work))),
            "worker": list(self._colours),
            "colour": list(self._colours.values()),
            "seconds": work["seconds"].tolist(),
            "count": work["count"].tolist(),
        }


class Supersteps:
    """Computing, transfer and waiting: of each superstep, or with ``workers`` of each worker."""

    def __init__(self, workers: list[str] | None = None) -> None:
        self._workers = workers
        if workers is None:
            self.plot = panel("Each superstep, mean over the workers", "superstep", "seconds", DataRange1d())
            self.plot.xaxis.ticker = BasicTicker(min_interval=1)
        else:
            self.plot = panel("Each worker, over all supersteps", "worker", "seconds", slots(len(workers)))
            name_ticks(self.plot.xaxis, workers, 10, letters=7)
        self._source = columns("at", "width", *STEP_PARTS)
        bars = []
        for at, (_, shade) in enumerate(STEP_PARTS.values()):
            ends: dict[str, Any] = {"bottom": stack(*list(STEP_PARTS)[:at]), "top": stack(*list(STEP_PARTS)[: at + 1])}
            bars.append(
                self.plot.add_glyph(
                    self._source, VBar(x="at", width="width", fill_color=shade, line_color=None, **ends)
                )
            )
        hover(self.plot, bars, *((label, f"@{part}{{0.000}} s") for part, (label, _) in STEP_PARTS.items()))

    def show(self, run: Overview) -> None:
        steps, width = run.steps, 1
        parts = steps[[f"{part}_seconds" for part in STEP_PARTS]]
        if self._workers is None:
            width += int(steps["step"].max()) // _MOST_STEPS
            seconds = parts.groupby(steps["step"] // width * width).mean()
        else:
            seconds = parts.groupby(steps["worker"]).sum().reindex(self._workers, fill_value=0).reset_index(drop=True)
        self._source.data = {"at": seconds.index.tolist(), "width": [0.8 * width] * len(seconds)} | {
            part: seconds[f"{part}_seconds"].tolist() for part in STEP_PARTS
        }

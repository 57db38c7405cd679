"""Bar charts of a run: time in tasks for each worker, and the phases of supersteps."""

from __future__ import annotations

from typing import Any

from bokeh.models import BasicTicker, DataRange1d, VBar
from bokeh.transform import stack

from dask_ballast.analysis.overview import Overview
from dask_ballast.dashboards.style import columns, hover, name_ticks, panel, retitle, slots

# Shades of one grey, since colours stand for workers.
STEP_PARTS = {"compute": ("computing", "#3b4450"), "transfer": ("transfer", "#8c98a8"), "wait": ("waiting", "#d9dee5")}
_MAX_STEPS = 200
_EACH_STEP = "Each superstep, mean over the workers"


class WorkPerWorker:
    def __init__(self, title: str, colours: dict[str, str], seconds: Any = None, height: int = 230) -> None:
        self._colours = colours
        self.plot = plot = panel(title, "worker", "time in tasks (s)", slots(len(colours)), seconds, height=height)
        name_ticks(plot.xaxis, list(colours), 10, chars=7)
        self._source = columns("at", "worker", "seconds", "count", "colour")
        bars = plot.add_glyph(
            self._source, VBar(x="at", top="seconds", width=0.7, fill_color="colour", line_color=None)
        )
        hover(plot, [bars], ("worker", "@worker"), ("in tasks", "@seconds{s}"), ("attempts", "@count{0,0}"))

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
    """Stacked time in computing, transfer and waiting. One bar per superstep, or per worker if ``workers`` is given."""

    def __init__(self, workers: list[str] | None = None) -> None:
        self._workers = workers
        if workers is None:
            self.plot = panel(_EACH_STEP, "superstep", "(s)", DataRange1d())
            self.plot.xaxis.ticker = BasicTicker(min_interval=1)
        else:
            self.plot = panel("Each worker, over all supersteps", "worker", "(s)", slots(len(workers)))
            name_ticks(self.plot.xaxis, workers, 10, chars=7)
        self._source = columns("at", "width", *STEP_PARTS)
        bars = []
        for at, (_, shade) in enumerate(STEP_PARTS.values()):
            ends: dict[str, Any] = {"bottom": stack(*list(STEP_PARTS)[:at]), "top": stack(*list(STEP_PARTS)[: at + 1])}
            bars.append(
                self.plot.add_glyph(
                    self._source, VBar(x="at", width="width", fill_color=shade, line_color=None, **ends)
                )
            )
        hover(self.plot, bars, *((label, f"@{part}{{s}}") for part, (label, _) in STEP_PARTS.items()))

    def show(self, run: Overview) -> None:
        steps, width = run.steps, 1
        parts = steps[[f"{part}_seconds" for part in STEP_PARTS]]
        if self._workers is None:
            width += int(steps["step"].max()) // _MAX_STEPS
            seconds = parts.groupby(steps["step"] // width * width).mean()
            retitle(self.plot, _EACH_STEP + f" and over {width} supersteps" * (width > 1))
        else:
            seconds = parts.groupby(steps["worker"]).sum().reindex(self._workers, fill_value=0).reset_index(drop=True)
        self._source.data = {"at": seconds.index.tolist(), "width": [0.8 * width] * len(seconds)} | {
            part: seconds[f"{part}_seconds"].tolist() for part in STEP_PARTS
        }

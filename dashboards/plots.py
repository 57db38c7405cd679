"""The dashboard's figures one by one, for a notebook or a paper."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from bokeh.models import Plot
from bokeh.models.annotations.legends import Legend, LegendItem

from dask_ballast.analysis.compare.conclusion import decide
from dask_ballast.analysis.compare.summary import variant_labels
from dask_ballast.analysis.overview import Overview
from dask_ballast.analysis.runs import Run, StoredRuns
from dask_ballast.dashboards import latency, spread
from dask_ballast.dashboards.activity import Supersteps, WorkPerWorker
from dask_ballast.dashboards.blocks import Block
from dask_ballast.dashboards.memory import MemoryStack
from dask_ballast.dashboards.multiples import memory_lines
from dask_ballast.dashboards.run_view import time_range
from dask_ballast.dashboards.style import MEGABYTE, colours_of, from_zero, panel
from dask_ballast.dashboards.timeline import Timeline, needs_scheduler_row
from dask_ballast.dashboards.traffic import Pairs, WorkerLines, sent
from dask_ballast.store.errors import BallastError, unknown

_RUN_FIGURES = ("memory", "tasks", "network", "pairs", "work", "supersteps", "latency")
_SPREAD_COLUMNS = {
    "time": "seconds",
    "memory": "peak_memory_bytes",
    "network": "network_bytes",
    "deaths": "worker_deaths",
}
_LEGEND_ENTRIES = 12


def of_run(stored: Run, name: str, worker: str | None) -> Plot:
    if name not in _RUN_FIGURES:
        raise BallastError(unknown("figure", name, _RUN_FIGURES))
    run = Overview(stored)
    if worker not in (None, *run.limits):
        raise BallastError(unknown("worker", str(worker), run.limits))
    if run.samples.empty or (name == "supersteps" and run.steps.empty) or (name == "latency" and stored.queries.empty):
        raise BallastError(f"run {stored.run_id} has nothing to draw for {name}; choose another run or figure")
    colours, time = colours_of(run.limits), time_range(run)
    part: Any
    match name:
        case "memory" if worker is None:
            top = max([run.samples["memory_bytes"].max(), *(limit for limit in run.limits.values() if limit > 0)])
            return _standalone(memory_lines(run, run.samples, colours, time, from_zero(top / MEGABYTE)))
        case "memory":
            part = MemoryStack(str(worker), run.limits[str(worker)], colours[str(worker)], time, drags=True)
        case "tasks":
            part = Timeline(colours, time, needs_scheduler_row(run), max(run.threads.values()))
        case "network":
            part = WorkerLines(panel("Sent so far", "time (s)", "(MB)", time, zooms=True), sent, "MB", colours)
        case "pairs":
            part = Pairs(list(colours), 340)
        case "work":
            part = WorkPerWorker("Work per worker", colours)
        case "supersteps":
            part = Supersteps()
        case _:
            return _first_plot(latency.of_run(stored))
    part.show(run)
    return _standalone(part.plot)


def of_runs(store: StoredRuns, name: str, names: Sequence[str]) -> Plot:
    if name not in (*_SPREAD_COLUMNS, "speed-up"):
        raise BallastError(unknown("figure", name, [*_SPREAD_COLUMNS, "speed-up"]))
    runs = decide(store, store.select(*names), "all" if len(names) > 1 else None).runs
    if name != "speed-up":
        return spread.dots(runs, variant_labels(runs), _SPREAD_COLUMNS[name])
    if not (blocks := spread.speed_up(runs)):
        raise BallastError("a speed-up needs a variant that finished on two numbers of workers; sweep workers")
    return _standalone(_first_plot(blocks))


def _first_plot(blocks: list[Block]) -> Plot:
    plot: Plot = next(block for block in blocks if isinstance(block, list))[0]
    return plot


def _standalone(plot: Plot) -> Plot:
    """Add a Bokeh legend and a minimum height. On a page, several figures share one HTML legend instead."""
    items, renderers = [], list[Any](plot.renderers)
    for renderer in renderers:
        if renderer.name == "lines":
            workers = enumerate(renderer.data_source.data["worker"])
            items += [LegendItem(label={"value": name}, renderers=[renderer], index=at) for at, name in workers]
        elif renderer.name and renderer.name != "memory" and type(renderer.glyph).__name__ == "Line":
            items.append(LegendItem(label={"value": renderer.name}, renderers=[renderer]))
    if 0 < len(items) <= _LEGEND_ENTRIES:
        plot.add_layout(Legend(items=items, border_line_color=None), "right")
    plot.height = max(plot.height or 0, 300)
    return plot

"""The view of one run."""

from __future__ import annotations

from typing import Any

from bokeh.models import DataRange1d, Plot, Range1d, Spacer

from dask_ballast.analysis.compare.summary import UNNAMED
from dask_ballast.analysis.overview import Overview
from dask_ballast.dashboards import latency, marks
from dask_ballast.dashboards.activity import STEP_PARTS, Supersteps, WorkPerWorker
from dask_ballast.dashboards.blocks import Block, html, rows_of, text
from dask_ballast.dashboards.memory import MEMORY_NOTE, MemoryMap, MemoryStack, nearest_to_limit
from dask_ballast.dashboards.predicted import predicted, worth_of_memory
from dask_ballast.dashboards.script import script
from dask_ballast.dashboards.style import colours_of, panel
from dask_ballast.dashboards.timeline import WAITING, Timeline, needs_scheduler_row, waiting
from dask_ballast.dashboards.traffic import Pairs, WorkerLines, both_ways, rate, sent
from dask_ballast.prediction.results import Point, Prediction
from dask_ballast.store import predictions, units
from dask_ballast.store.enums import DEATHS

# Up to DETAILED_WORKERS get a memory figure each. Larger clusters start with one row, as each figure slows the page.
DETAILED_WORKERS, _INITIAL_WORKERS = 8, 4
_LEGEND_WORKERS, _MAX_NOTES, _MAX_WAITS, _MAX_PAIRS = 24, 12, 6, 10
_TASKS_NOTE = (
    "The stronger the colour, the greater the peak memory; dark bars failed or were lost. Drag to zoom every time axis."
)
_NETWORK_NOTE = "The lines count all that a worker sent, to the scheduler too. They break while the worker is dead."
_QUERY_FIGURES = {f"latency_p{percent}_seconds": f"p{percent} latency" for percent in (50, 95, 99)}


def layout_key(run: Overview) -> object:
    """What decides a view's figures. When this changes during a run, the view must be rebuilt."""
    return list(run.limits), run.steps.empty, needs_scheduler_row(run)


def time_range(run: Overview) -> Any:
    """The shared x range. A DataRange1d makes every figure paint again, so only a live run gets one."""
    if run.running:
        return DataRange1d(start=0, range_padding=0.02)
    return Range1d(start=0, end=1.01 * max(run.seconds, run.bars["stop"].to_numpy(float).max(initial=1e-3)))


class RunView:
    """Keeps its Bokeh models between updates, so that updating one does not disturb the user's work in another."""

    def __init__(self, run: Overview, linked: bool, time: Any = None, detailed: list[str] | None = None) -> None:
        self._linked, self.layout_key = linked, layout_key(run)
        self.time = time or time_range(run)
        self._colours = colours_of(run.limits)
        self._head, self._totals, self._notes, self._waits, self._pairs = (text() for _ in range(5))
        self._time_panels: list[Any] = []
        self._total_panels: list[Any] = []
        self._memory_panels: dict[str, MemoryStack] = {}
        self.top: list[Block] = [self._head, self._totals]
        if run.limits:
            self.top.append(text("heading", "Memory", MEMORY_NOTE))
        if len(run.limits) > DETAILED_WORKERS:
            self.top.append(_register(self._time_panels, MemoryMap(list(run.limits), self.time)))
        self._activity = self._figures(run) if run.limits else []
        self._final_blocks: list[Block] = []
        self._final_state: object = None
        many = len(run.limits) > DETAILED_WORKERS
        self.choose(run, detailed or nearest_to_limit(run, _INITIAL_WORKERS if many else DETAILED_WORKERS))
        self.update_final_blocks(run)

    @property
    def rest(self) -> list[Block]:
        return [*self._memory, *self._activity, self._notes, *self._final_blocks]

    @property
    def time_plots(self) -> list[Plot]:
        return [each.plot for each in (*self._time_panels, *self._memory_panels.values())]

    def choose(self, run: Overview, detailed: list[str]) -> None:
        """Create a memory figure for each worker in ``detailed``."""
        limits = run.limits
        self.detailed = [name for name in limits if name in detailed]
        # With more workers the heat map provides the zoom, and fewer tools make the page faster.
        drags = len(limits) <= DETAILED_WORKERS
        self._memory_panels = {
            name: MemoryStack(name, limits[name], self._colours[name], self.time, drags) for name in self.detailed
        }
        each = [memory.plot for memory in self._memory_panels.values()]
        per_row = 3 if len(each) in (5, 6) else min(4, len(each)) or 1
        fillers = [Spacer(sizing_mode="stretch_width") for _ in range(-len(each) % per_row)]
        self._memory = rows_of([*each, *fillers], per_row)
        if len(each) < len(limits) and not self._linked:
            note = f"The {len(each)} of {len(limits)} workers that died or came nearest to their limits."
            self._memory.insert(0, text("note", note))

    def update_final_blocks(self, run: Overview) -> bool:
        """Build the blocks of an ended run: lines, latency, predictions and advice. Return whether they changed."""
        before, curve = self._final_state, predictions.saved_curve(run.run.path, Point)
        self._final_state = run.running, predictions.stamps(run.run.path), curve
        if before != self._final_state and not run.running:
            self._final_blocks = script(run) + latency.of_run(run.run)
            self._final_blocks += predicted(run, predictions.saved(run.run.path, Prediction)) + worth_of_memory(curve)
        return before != self._final_state

    def _figures(self, run: Overview) -> list[Block]:
        colours, time, names = self._colours, self.time, list(self._colours)
        timeline = _register(
            self._time_panels, Timeline(colours, time, needs_scheduler_row(run), max(run.threads.values()))
        )
        blocks: list[Block] = [text("heading", "Tasks", _TASKS_NOTE), timeline, self._waits]
        blocks.append(text("heading", "Network and work", _NETWORK_NOTE))
        if len(names) <= _LEGEND_WORKERS:
            blocks.append(text("legend", colours.items()))
        height = 250 if len(names) <= 4 else 340
        blocks += [
            _register(
                self._time_panels,
                WorkerLines(panel("Sending", "time (s)", "(MB/s)", time), rate, "MB/s", colours),
                WorkerLines(panel("Sent so far", "time (s)", "(MB)", time, zooms=True), sent, "MB", colours),
            ),
            _register(
                self._total_panels, Pairs(names, height), WorkPerWorker("Work per worker", colours, height=height)
            ),
            self._pairs,
        ]
        if len(run.steps):
            blocks += [text("heading", "Supersteps"), text("legend", STEP_PARTS.values())]
            blocks.append(_register(self._total_panels, Supersteps(), Supersteps(names)))
        return blocks

    def show(self, run: Overview) -> None:
        self._totals.text = html("totals", _totals(run))
        notes = list(run.notes.head(_MAX_NOTES).itertuples(index=False))
        self._notes.text = html("notes", notes, len(run.notes) - _MAX_NOTES, run.running)
        waits = [(units.duration(seconds), kind, reason) for seconds, kind, reason in waiting(run)]
        self._waits.text = html(
            "waits", marks.legend_entries(run.events), waits[:_MAX_WAITS], len(waits) - _MAX_WAITS, WAITING
        )
        pairs = both_ways(run.pairs[run.pairs["source"].isin(run.limits) & run.pairs["target"].isin(run.limits)])
        rows = [(a, b, *map(units.size, sizes)) for a, b, *sizes in pairs.head(_MAX_PAIRS).itertuples(index=False)]
        self._pairs.text = html("pairs", rows, len(pairs) - _MAX_PAIRS)
        for each in self._total_panels:
            each.show(run)
        self.show_head(run)
        self.show_time_panels(run)

    def show_head(self, run: Overview, series_pending: bool = False) -> None:
        info = run.info
        variant = ", ".join([info["strategy"], *(f"{key}={value}" for key, value in info.get("variant", {}).items())])
        name = info.get("experiment") or UNNAMED
        self._head.text = html("run_head", name, variant, run.run.run_id, info, series_pending, self._linked)

    def show_time_panels(self, run: Overview) -> None:
        for each in (*self._time_panels, *self._memory_panels.values()):
            each.show(run)


def _register(registry: list[Any], *panels: Any) -> list[Any]:
    """Add the panels to ``registry``, and return their plots as a row."""
    registry += panels
    return [each.plot for each in panels]


def _totals(run: Overview) -> dict[str, str]:
    figures = run.info.get("figures")
    counts = {
        "task attempts": f"{int(run.work['count'].sum()):,}",
        "workers": str(len(run.limits)),
        "deaths": str(run.events["kind"].isin(DEATHS).sum()),
    }
    if not figures:
        return {"recorded so far" if run.running else "recorded": units.duration(run.seconds)} | counts
    if (answered := figures.get("queries_per_second")) is not None:
        counts["queries a second"] = f"{answered:,.{0 if answered >= 10 else 2}f}"
    return {
        "time": units.duration(figures["seconds"]),
        "peak memory, all workers": units.size(figures["peak_memory_bytes"]),
        "sent between workers": units.size(figures["network_bytes"]),
        "written by spilling": units.size(figures["spilled_bytes"]),
        **({"overflowed, at most": units.size(most)} if (most := figures.get("overflow_bytes")) else {}),
        **counts,
        **{title: units.duration(figures[name]) for name, title in _QUERY_FIGURES.items() if figures.get(name)},
    }

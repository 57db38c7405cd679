"""The view of one run."""

from __future__ import annotations

from typing import Any

from bokeh.models import DataRange1d, Spacer

from dask_ballast.analysis.compare.summary import UNNAMED
from dask_ballast.analysis.overview import Overview
from dask_ballast.dashboards.activity import STEP_PARTS, Supersteps, Timeline, Work
from dask_ballast.dashboards.blocks import Block, html, rows_of, text
from dask_ballast.dashboards.memory import MemoryMap, WorkerMemory, most_pressed
from dask_ballast.dashboards.predicted import predicted
from dask_ballast.dashboards.style import colours_of, panel
from dask_ballast.dashboards.traffic import Pairs, WorkerLines, rate, sent
from dask_ballast.prediction import results
from dask_ballast.store import units
from dask_ballast.store.enums import DEATHS

# Up to this many workers get a memory figure each.
DETAILED_WORKERS = 8
_LEGEND_WORKERS, _MOST_NOTES = 24, 12
_MEMORY_NOTE = (
    "Solid: Dask's results. Pale: other memory. Hatched: spilled to disk. The line follows peaks between samples, "
    "the dashes are the limit, a yellow band is a pause and a cross is a death."
)
_TASKS_NOTE = (
    "The stronger the colour, the greater the peak memory; dark bars failed or were lost. "
    "A cross is a death, a triangle a hand-over and a diamond a planned fault. Drag to zoom every time axis."
)


def outline(run: Overview) -> object:
    """A view can show any state of its run that has the outline it was made for."""
    return list(run.limits), run.steps.empty, results.stamps(run.run.path)


class RunView:
    """Its ``top`` fills a screen when there are many workers, and is quick to make. ``rest`` adds all else."""

    def __init__(self, run: Overview, linked: bool, detailed: list[str] | None = None) -> None:
        self._linked = linked
        self.outline = outline(run)
        self.detailed = detailed or most_pressed(run, DETAILED_WORKERS)
        self._head, self._notes = text(), text()
        self._panels: list[Any] = []
        self._time = DataRange1d(start=0, range_padding=0.02)
        self.top: list[Block] = [self._head]
        if run.limits:
            self.top.append(text("heading", "Memory", _MEMORY_NOTE))
        if len(run.limits) > DETAILED_WORKERS:
            self.top.append(self._plots(MemoryMap(list(run.limits), self._time)))
        self.show(run)

    def rest(self, run: Overview) -> list[Block]:
        blocks = [*(self._figures(run) if run.limits else ()), self._notes]
        self.show(run)
        return blocks + predicted(run.info.get("figures") or {}, results.saved(run.run.path))

    def _figures(self, run: Overview) -> list[Block]:
        limits, time = run.limits, self._time
        names, colours = list(limits), colours_of(limits)
        each = self._plots(*(WorkerMemory(name, limits[name], colours[name], time) for name in self.detailed))
        per_row = 3 if len(each) in (5, 6) else min(4, len(each))
        fillers = [Spacer(sizing_mode="stretch_width") for _ in range(-len(each) % per_row)]
        blocks = rows_of(each + fillers, per_row)
        blocks += [text("heading", "Tasks", _TASKS_NOTE), self._plots(Timeline(colours, time))]
        blocks.append(text("heading", "Network and work"))
        if len(names) <= _LEGEND_WORKERS:
            blocks.append(text("legend", colours.items()))
        height = 250 if len(names) <= 4 else 340
        blocks += [
            self._plots(
                WorkerLines(panel("Sending", "time (s)", "MB/s", time), rate, "MB/s", colours),
                WorkerLines(panel("Sent so far", "time (s)", "MB", time, zooms=True), sent, "MB", colours),
            ),
            self._plots(Pairs(names, height), Work("Work per worker", colours, height=height)),
        ]
        if len(run.steps):
            blocks += [text("heading", "Supersteps"), text("legend", STEP_PARTS.values())]
            blocks.append(self._plots(Supersteps(), Supersteps(names)))
        return blocks

    def _plots(self, *panels: Any) -> list[Any]:
        self._panels += panels
        return [each.plot for each in panels]

    def show(self, run: Overview) -> None:
        info = run.info
        variant = ", ".join([info["strategy"], *(f"{key}={value}" for key, value in info.get("variant", {}).items())])
        progress = f"number {info['number']} of {info['planned']}" if "planned" in info else ""
        name = info.get("experiment") or UNNAMED
        self._head.text = html("run_head", name, variant, run.run.run_id, info, _totals(run), progress, self._linked)
        notes = list(run.notes.head(_MOST_NOTES).itertuples(index=False))
        self._notes.text = html("notes", notes, len(run.notes) - _MOST_NOTES, run.running)
        for each in self._panels:
            each.show(run)


def _totals(run: Overview) -> dict[str, str]:
    figures = run.info.get("figures")
    counts = {
        "task attempts": f"{int(run.work['count'].sum()):,}",
        "workers": str(len(run.limits)),
        "deaths": str(run.events["kind"].isin(DEATHS).sum()),
    }
    if not figures:
        return {"recorded so far" if run.running else "recorded": units.duration(run.seconds)} | counts
    return {
        "time": units.duration(figures["seconds"]),
        "peak memory, all workers": units.size(figures["peak_memory_bytes"]),
        "sent between workers": units.size(figures["network_bytes"]),
        "spilled": units.size(figures["spilled_bytes"]),
    } | counts

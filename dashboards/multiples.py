"""A row of figures for each variant's median run, on shared axes."""

from __future__ import annotations

import math
from typing import Any

import pandas as pd
from bokeh.models import HSpan, Plot, Text

from dask_ballast.analysis.overview import Overview
from dask_ballast.analysis.thinning import thin_samples
from dask_ballast.dashboards.activity import WorkPerWorker
from dask_ballast.dashboards.blocks import Block, text
from dask_ballast.dashboards.marks import Marks
from dask_ballast.dashboards.memory import with_gaps
from dask_ballast.dashboards.style import GREY, MEGABYTE, colours_of, columns, from_zero, panel, shortened
from dask_ballast.dashboards.traffic import WorkerLines, sent
from dask_ballast.store import units
from dask_ballast.store.enums import DEATHS

_LEGEND_WORKERS = 24
_TIME_BINS = 3000  # per figure, divided among its workers


def multiples(runs: dict[str, Overview], linked: bool) -> list[Block]:
    limits: dict[str, set[str]] = {}
    for run in runs.values():
        for name, limit in run.limits.items():
            limits.setdefault(name, set()).add(units.size(limit))
    colours = colours_of(limits)
    samples = pd.concat([run.samples for run in runs.values()])
    if samples.empty:
        return [text("variant_head", label, run.run.run_id, run.info, linked) for label, run in runs.items()]
    peak = samples["memory_bytes"].max()
    known = [limit for run in runs.values() for limit in run.limits.values() if not math.isnan(limit)]
    # The smallest limit is always in view; a far larger one would flatten every line.
    memory = from_zero(max([peak, min(known, default=0), *(limit for limit in known if limit < 3 * peak)]) / MEGABYTE)
    time, traffic = from_zero(samples["time"].max()), from_zero(sent(samples).max())
    busy = from_zero(max(max(run.work["seconds"], default=0) for run in runs.values()))
    blocks: list[Block] = []
    if len(colours) <= _LEGEND_WORKERS:
        # The legend gives a worker's limit only if it is the same in all variants. Each figure also draws its own.
        labels = [", ".join([name, *sizes]) if len(sizes) == 1 else name for name, sizes in limits.items()]
        blocks.append(text("legend", zip(labels, colours.values(), strict=True)))
    for label, run in runs.items():
        thinned = thin_samples(run.samples, max(16, _TIME_BINS // max(1, len(run.limits))))
        lines = WorkerLines(panel("", "time (s)", "sent so far (MB)", time, traffic, height=200), sent, "MB", colours)
        lines.draw(with_gaps(thinned, run.events))
        work = WorkPerWorker("", {name: colours[name] for name in run.limits}, busy, height=200)
        work.show(run)
        blocks.append(text("variant_head", label, run.run.run_id, run.info, linked))
        blocks.append([memory_lines(run, thinned, colours, time, memory), lines.plot, work.plot])
    return blocks


def memory_lines(run: Overview, samples: pd.DataFrame, colours: dict[str, str], time: Any, megabytes: Any) -> Plot:
    plot = panel("", "time (s)", "memory (MB)", time, megabytes, 200)
    by_limit: dict[float, list[str]] = {}
    for name, limit in run.limits.items():
        if not math.isnan(limit):
            by_limit.setdefault(limit / MEGABYTE, []).append(shortened(name, 10))
    labels = [f"limit of {', '.join(each) if len(each) <= 4 else f'{len(each)} workers'}" for each in by_limit.values()]
    source = columns(y=list(by_limit), label=labels)
    plot.add_glyph(source, HSpan(y="y", line_color=GREY, line_dash="dashed"))
    plot.add_glyph(
        source, Text(x=0, y="y", text="label", x_offset=6, y_offset=13, text_font_size="11px", text_color=GREY)
    )
    WorkerLines(plot, lambda part: part["memory_bytes"] / MEGABYTE, "MB", colours, "memory").draw(
        with_gaps(samples, run.events)
    )
    ceiling = megabytes.end / 1.05
    Marks(plot, DEATHS).show(run, {name: min(ceiling, limit / MEGABYTE) for name, limit in run.limits.items()})
    return plot

"""The figures of one run. Given the same ranges, those of several runs can be read against each other."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from bokeh.models import FixedTicker, PlainText, Range1d
from bokeh.plotting import figure

from dask_ballast.analysis.runs import Run
from dask_ballast.dashboards.style import MEGABYTE, columns, hover, natural, panel
from dask_ballast.store.schema import DEATHS

# Points drawn per figure, whatever the number of workers and the length of the run.
_POINTS = 8000


@dataclass(frozen=True)
class RunData:
    samples: pd.DataFrame
    limits: dict[str, float]
    deaths: pd.DataFrame
    busy_seconds: pd.Series[float]

    @staticmethod
    def of(run: Run) -> RunData:
        samples, events, tasks = run.samples, run.events, run.tasks
        limits = run.workers.groupby("worker")["memory_limit_bytes"].last()
        samples["memory"] = samples[["rss_bytes", "peak_rss_bytes"]].max(axis=1) / MEGABYTE
        samples["sent"] = samples["sent_bytes"] / MEGABYTE
        busy = (tasks["stop"] - tasks["start"]).groupby(tasks["worker"]).sum()
        return RunData(
            _thinned(samples, _POINTS // max(1, len(limits))),
            {str(name): limit / MEGABYTE for name, limit in limits.items()},
            events[events["kind"].isin(DEATHS)],
            busy.reindex(sorted(limits.index, key=natural), fill_value=0.0),
        )


def _thinned(samples: pd.DataFrame, points: int) -> pd.DataFrame:
    """The highest and lowest memory of each stretch of time, and the last sample, so that no peak is lost."""
    if samples.empty:
        return samples
    stretch = (samples["time"] / max(samples["time"].max(), 1e-9) * max(1, points // 2)).astype(int)
    memory = samples.groupby([samples["worker"], stretch])["memory"]
    last = samples.groupby("worker").tail(1).index
    return samples.loc[np.unique(np.concatenate([memory.idxmax(), memory.idxmin(), last]))]


def memory_panel(run: RunData, colours: dict[str, str], time: Range1d, megabytes: Range1d) -> figure:
    plot = panel("time (s)", "memory (MB)", time, megabytes)
    by_limit: dict[float, list[str]] = {}
    for name in sorted(run.limits, key=natural):
        if pd.notna(run.limits[name]):
            by_limit.setdefault(run.limits[name], []).append(name)
    labels = [
        f"limit of {', '.join(names) if len(names) <= 4 else f'{len(names)} workers'}" for names in by_limit.values()
    ]
    limits = columns(y=list(by_limit), label=labels)
    plot.hspan(y="y", source=limits, line_color="#555555", line_dash="dashed")
    plot.text(
        x=0,
        y="y",
        text="label",
        source=limits,
        x_offset=6,
        y_offset=13,
        text_font_size="11px",
        color="#555555",
    )
    _lines(plot, run, "memory", colours)
    deaths = run.deaths
    if len(deaths):
        at = [min(run.limits[name], megabytes.end) if pd.notna(run.limits[name]) else 0 for name in deaths["worker"]]
        texts = {name: deaths[name].fillna("").tolist() for name in ("worker", "kind", "task")}
        source = columns(time=deaths["time"], y=at, colour=deaths["worker"].map(colours).tolist(), **texts)
        marks = plot.scatter("time", "y", source=source, marker="x", size=13, line_width=3, color="colour")
        hover(plot, [marks], ("worker", "@worker"), ("event", "@kind"), ("running", "@task"))
    return plot


def traffic_panel(run: RunData, colours: dict[str, str], time: Range1d, megabytes: Range1d) -> figure:
    plot = panel("time (s)", "sent so far (MB)", time, megabytes)
    _lines(plot, run, "sent", colours)
    return plot


def work_panel(run: RunData, colours: dict[str, str], seconds: Range1d) -> figure:
    names = list(run.busy_seconds.index)
    plot = panel("worker", "time in tasks (s)", Range1d(start=-0.6, end=len(names) - 0.4), seconds)
    colour = [colours[name] for name in names]
    source = columns(at=np.arange(len(names)), worker=names, seconds=run.busy_seconds.to_numpy(), colour=colour)
    bars = plot.vbar(x="at", top="seconds", width=0.7, color="colour", source=source)
    ticks = list(range(0, len(names), 1 + len(names) // 12))
    plot.xaxis.ticker = FixedTicker(ticks=ticks)
    plot.xaxis.major_label_overrides = {at: _label(names[at]) for at in ticks}
    hover(plot, [bars], ("worker", "@worker"), ("in tasks", "@seconds{0.00} s"))
    return plot


def _label(name: str) -> PlainText:
    # A bare string between dollar signs would be typeset as mathematics.
    return PlainText(text=name if len(name) <= 10 else f"...{name[-7:]}")


def _lines(plot: figure, run: RunData, column: str, colours: dict[str, str]) -> None:
    lines = []
    for name, samples in run.samples.groupby("worker"):
        data = {"time": samples["time"].to_numpy("float32"), "value": samples[column].to_numpy("float32")}
        lines.append(
            plot.line(
                "time",
                "value",
                source=columns(**data),
                color=colours[str(name)],
                line_width=2,
                name=str(name),
            )
        )
    hover(plot, lines, ("worker", "$name"), ("at", "@time{0.00} s"), ("MB", "@value{0,0.0}"))

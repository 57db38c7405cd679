"""The report: one HTML file that needs no network."""

from __future__ import annotations

from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from bokeh.embed import components
from bokeh.resources import Resources

from dask_ballast.analysis.runs import Store
from dask_ballast.analysis.summary import readable, summarise
from dask_ballast.dashboards.panels import RunData, memory_panel, traffic_panel, work_panel
from dask_ballast.dashboards.style import from_zero, worker_colours
from dask_ballast.store import units
from dask_ballast.store.errors import BallastError

# Figures are drawn for this many variants of an experiment; the table has them all.
MAX_DRAWN_VARIANTS = 24
_LEGEND_WORKERS = 24


def write_report(store: Store, runs: pd.DataFrame, output: Path) -> None:
    plots: list[Any] = []
    groups = runs.groupby(runs["experiment"].fillna("recorded runs"), sort=False)
    sections = [_section(store, str(name), group, plots) for name, group in groups]
    script, divs = components(plots)
    template = jinja2.Environment(autoescape=True).from_string((files(__package__) / "report.html").read_text("utf-8"))
    bokeh = Resources(mode="inline", components=["bokeh"]).render()
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(template.render(sections=sections, bokeh=bokeh, script=script, divs=divs), "utf-8")
    except OSError as error:
        raise BallastError(f"{output}: cannot be written ({error.strerror}); choose another path") from None


def _section(store: Store, name: str, runs: pd.DataFrame, plots: list[Any]) -> dict[str, Any]:
    summary = summarise(runs)
    drawn = summary.head(MAX_DRAWN_VARIANTS)
    typical = [store.run(run_id) for run_id in drawn["typical_run"]]
    data = [RunData.of(run) for run in typical]
    samples = pd.concat([run.samples for run in data])
    colours = worker_colours(name for run in data for name in run.limits)
    limits = [limit for run in data for limit in run.limits.values() if pd.notna(limit)]
    peak = samples["memory"].max() if len(samples) else 0
    # The smallest limit is always in view; a far larger one would flatten every line.
    memory = from_zero(max([peak, min(limits, default=0), *(limit for limit in limits if limit < 3 * peak)]))
    time, sent = from_zero(samples["time"].max()), from_zero(samples["sent"].max())
    busy = from_zero(max(max(run.busy_seconds, default=0) for run in data))
    variants = []
    for label, run, run_data in zip(drawn["variant"], typical, data, strict=True):
        info = run.info
        variants.append({"label": label, "run": run.run_id, "info": info, "first_plot": len(plots)})
        plots += [
            memory_panel(run_data, colours, time, memory),
            traffic_panel(run_data, colours, time, sent),
            work_panel(run_data, colours, busy),
        ]
    last_limits = {name: limit for run in data for name, limit in run.limits.items()}
    legend = [(name, colour, units.size(last_limits[name] * 1e6)) for name, colour in colours.items()]
    return {
        "name": name,
        "lead": _lead(summary),
        "table": readable(summary),
        "legend": legend if len(legend) <= _LEGEND_WORKERS else [],
        "variants": variants,
        "undrawn": len(summary) - len(drawn),
        "info": typical[0].info,
    }


def _lead(summary: pd.DataFrame) -> str:
    finished = summary[summary["finished"] > 0]
    if finished.empty:
        return "No run finished."
    sentences = []
    for column, least, most, unit in (
        ("seconds", "took least time", "most", units.duration),
        ("network_bytes", "sent least between workers", "most", units.size),
    ):
        ordered = finished.dropna(subset=column).sort_values(column)
        if len(ordered) > 1 and ordered[column].iloc[-1] > ordered[column].iloc[0]:
            low, high = ordered.iloc[0], ordered.iloc[-1]
            sentences.append(
                f"{low['variant']} {least} ({unit(low[column])}), and {high['variant']} {most} ({unit(high[column])})."
            )
    if never := len(summary) - len(finished):
        sentences.append(f"{units.counted(never, 'variant')} never finished.")
    return " ".join(sentences)

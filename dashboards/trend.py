"""The view of an experiment's figures over the dates of its runs."""

from __future__ import annotations

import numpy as np
import pandas as pd
from bokeh.models import DataRange1d, DatetimeAxis, Line

from dask_ballast.analysis.compare.summary import variant_labels
from dask_ballast.analysis.runs import StoredRuns, infos
from dask_ballast.dashboards.blocks import Block, rows_of, text
from dask_ballast.dashboards.spread import AXES, line_legend, line_style, run_marker
from dask_ballast.dashboards.style import columns, hover, panel
from dask_ballast.store.enums import RunStatus

_DRAWN_VARIANTS = 24
_NOTE = "A dot is a run, and a cross is one that did not finish. The line joins the medians of each series of runs."


def trend(store: StoredRuns, name: str, runs: pd.DataFrame) -> list[Block]:
    known = infos(store)
    runs = runs.assign(
        series=[known.get(run_id, {}).get("series", run_id) for run_id in runs["run_id"]],
        date=runs["started"].map(pd.Timestamp.timestamp) * 1000,
    )
    variants = list(runs.groupby(variant_labels(runs.drop(columns=["series", "date"])), sort=False))[-_DRAWN_VARIANTS:]
    dates, plots = DataRange1d(default_span=120_000), []
    for figure, (title, unit, divisor) in AXES.items():
        plot = panel(title, "date (UTC)", unit, dates, x_axis=DatetimeAxis, zooms=True, height=280)
        marks = []
        for at, (label, group) in enumerate(variants):
            ok, style = group["status"] == RunStatus.OK, line_style(at)
            medians = group[ok].groupby("series")[["date", figure]].median().sort_values("date")
            joined = columns(x=medians["date"].to_numpy(), y=medians[figure].to_numpy(float) / divisor)
            plot.add_glyph(joined, Line(x="x", y="y", line_width=2, **style))
            source = columns(
                date=group["date"].to_numpy(), value=group[figure].to_numpy(float) / divisor,
                run=group["run_id"].tolist(), status=group["status"].tolist(),
                marker=np.where(ok, "circle", "x").tolist(),
            )  # fmt: skip
            marks.append(plot.add_glyph(source, run_marker("date", "value", style["line_color"]), name=str(label)))
        hover(plot, marks, ("variant", "$name"), ("run", "@run"), ("status", "@status"), (unit, "@value{0,0.[00]}"))
        plots.append(plot)
    legend = line_legend([str(label) for label, _ in variants])
    return [text("heading", f"{name} over time", _NOTE, 1), legend, *rows_of(plots, 2)]

"""The view of an experiment's figures over the dates of its runs, with its regressions."""

from __future__ import annotations

import numpy as np
import pandas as pd
from bokeh.models import DataRange1d, DatetimeAxis, Line, Plot, Scatter

from dask_ballast.analysis.compare.conditions import standing
from dask_ballast.analysis.compare.history import Alarm, regressions
from dask_ballast.analysis.compare.intervals import typical
from dask_ballast.analysis.compare.summary import variant_labels
from dask_ballast.analysis.runs import StoredRuns, infos
from dask_ballast.dashboards.blocks import Block, rows_of, text
from dask_ballast.dashboards.spread import AXES, FAILED, line_legend, line_style, run_marker, value_tip
from dask_ballast.dashboards.style import columns, from_zero, hover, panel
from dask_ballast.store.enums import RunStatus

_DRAWN_VARIANTS, _LISTED = 36, 20
_NOTE = (
    "A dot is a run, a cross is one that did not finish, and a ring marks a regression. "
    "The line joins the geometric means of each series of runs."
)


def trend(store: StoredRuns, name: str, runs: pd.DataFrame, linked: bool) -> list[Block]:
    known = infos(store)
    runs = standing(runs, known)
    labels, alarms = variant_labels(runs), regressions(runs, known)
    runs = runs.assign(
        series=[known.get(run_id, {}).get("series", run_id) for run_id in runs["run_id"]],
        date=runs["started"].map(pd.Timestamp.timestamp) * 1000,
    )
    # Those that regressed come first, so that they are drawn however many there are.
    worse = {alarm.variant for alarm in alarms}
    variants = sorted(runs.groupby(labels, sort=False), key=lambda variant: variant[0] not in worse)
    note = _NOTE + f" These are {_DRAWN_VARIANTS} of {len(variants)} variants." * (len(variants) > _DRAWN_VARIANTS)
    variants = variants[:_DRAWN_VARIANTS]
    dates, plots = DataRange1d(default_span=120_000), []
    for figure, (title, unit, divisor) in AXES.items():
        top = from_zero(1.05 * runs[figure].max() / divisor)  # with room for a ring
        plot = panel(title, "date (UTC)", unit, dates, top, x_axis=DatetimeAxis, zooms=True, height=280)
        marks = []
        for at, (label, group) in enumerate(variants):
            ok, style = group["status"] == RunStatus.OK, line_style(at)
            means = group[ok].groupby("series").agg({"date": "mean", figure: typical}).sort_values("date")
            joined = columns(x=means["date"].to_numpy(), y=means[figure].to_numpy(float) / divisor)
            plot.add_glyph(joined, Line(x="x", y="y", line_width=2, **style))
            source = columns(
                date=group["date"].to_numpy(), value=group[figure].to_numpy(float) / divisor,
                run=group["run_id"].tolist(), status=group["status"].tolist(),
                marker=np.where(ok, "circle", "x").tolist(),
            )  # fmt: skip
            marks.append(plot.add_glyph(source, run_marker("date", "value", style["line_color"]), name=str(label)))
        hover(plot, marks, ("variant", "$name"), ("run", "@run"), ("status", "@status"), value_tip(figure))
        _ring(plot, [alarm for alarm in alarms if alarm.figure == figure], runs.set_index("run_id")["date"], divisor)
        plots.append(plot)
    by_id = runs.set_index("run_id")
    listed = [(f"{by_id['started'][alarm.runs[0]]:%Y-%m-%d %H:%M}", alarm) for alarm in alarms[::-1]]
    latest = sum(by_id["series"][alarm.runs[0]] == runs["series"].iloc[-1] for alarm in alarms)
    head = text("trend_head", name, runs["series"].nunique(), latest, listed[:_LISTED], len(listed), note, linked)
    return [head, line_legend([str(label) for label, _ in variants]), *rows_of(plots, 2)]


def _ring(plot: Plot, alarms: list[Alarm], dates: pd.Series[float], divisor: float) -> None:
    source = columns(
        date=[dates[alarm.runs].mean() for alarm in alarms], value=[(alarm.now or 0) / divisor for alarm in alarms],
        text=[alarm.text for alarm in alarms], changed=["; ".join(alarm.changed) or "-" for alarm in alarms],
    )  # fmt: skip
    ring = Scatter(x="date", y="value", size=22, line_color=FAILED, line_width=2.5, fill_alpha=0)
    hover(plot, [plot.add_glyph(source, ring, name="regressions")], ("regression", "@text"), ("changed", "@changed"))

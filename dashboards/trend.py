"""The view of an experiment's figures over the dates of its runs, with its regressions."""

from __future__ import annotations

from collections import Counter

import numpy as np
import pandas as pd
from bokeh.models import BasicTicker, DataRange1d, DatetimeAxis, Line, Plot, Scatter

from dask_ballast.analysis.compare.conditions import without_superseded
from dask_ballast.analysis.compare.history import history, series_name
from dask_ballast.analysis.compare.intervals import typical
from dask_ballast.analysis.compare.summary import variant_labels
from dask_ballast.analysis.compare.verdict import Alarm, Outcome, outcome_of
from dask_ballast.analysis.runs import StoredRuns, infos
from dask_ballast.dashboards.blocks import Block, rows_of, text
from dask_ballast.dashboards.spread import AXES, FAILED, line_legend, line_style, run_marker, value_tip
from dask_ballast.dashboards.style import columns, from_zero, hover, panel
from dask_ballast.store.enums import RunStatus
from dask_ballast.store.units import counted

_DRAWN_VARIANTS, _LISTED = 36, 20
_NOTE = (
    "A dot is a run, a cross is one that did not finish, and a ring marks a regression. "
    "The line joins the geometric means of each series of runs."
)


def trend(store: StoredRuns, name: str, runs: pd.DataFrame, linked: bool) -> list[Block]:
    known = infos(store)
    runs = without_superseded(runs, known)
    labels, by_series = variant_labels(runs), history(runs, known)
    alarms = [alarm for found in by_series.values() for alarm in found if alarm.kind == Outcome.REGRESSION]
    runs = runs.assign(
        series=[known.get(run_id, {}).get("series", run_id) for run_id in runs["run_id"]],
        date=runs["started"].map(pd.Timestamp.timestamp) * 1000,
    )
    # Variants that regressed come first, so that the limit drops the others.
    worse = {alarm.variant for alarm in alarms}
    variants = sorted(runs.groupby(labels, sort=False), key=lambda variant: variant[0] not in worse)
    note = _NOTE + f" These are {_DRAWN_VARIANTS} of {len(variants)} variants." * (len(variants) > _DRAWN_VARIANTS)
    variants = variants[:_DRAWN_VARIANTS]
    dates, plots = DataRange1d(default_span=120_000), []
    for figure, (title, unit, divisor) in AXES.items():
        top = from_zero(1.05 * runs[figure].max() / divisor)  # with room for a ring
        top.start = -0.04 * top.end  # so that the axis does not cut a dot at zero
        plot = panel(title, "date (UTC)", unit, dates, top, x_axis=DatetimeAxis, zooms=True, height=280)
        if figure == "worker_deaths":
            plot.yaxis.ticker = BasicTicker(min_interval=1)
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
    began = runs.groupby("series")["started"].min()
    listed = [
        (f"{began[series]:%Y-%m-%d %H:%M}", alarm, alarm.run_before and series_name(known, alarm.run_before), series)
        for series, found in reversed(by_series.items())
        for alarm in found
        if alarm.kind != Outcome.NOT_COMPARED or (series == next(reversed(by_series)) and len(by_series) > 1)
    ]
    alarming = outcome_of(next(reversed(by_series.values()), ())) in (Outcome.FAILURE, Outcome.REGRESSION)
    head = text("trend_head", name, verdict(by_series), alarming, listed[:_LISTED], len(listed), note, linked)
    return [head, line_legend([str(label) for label, _ in variants]), *rows_of(plots, 2)]


def verdict(by_series: dict[str, list[Alarm]]) -> str:
    *earlier, last = list(by_series.values()) or [[]]
    kinds = Counter(alarm.kind for alarm in last)
    words = {
        Outcome.FAILURE: f"In the last series, {counted(kinds[Outcome.FAILURE], 'run')} did not finish.",
        Outcome.REGRESSION: f"The last series has {counted(kinds[Outcome.REGRESSION], 'regression')}.",
        Outcome.NOT_COMPARED: "The last series could not be compared in full with those before it.",
        Outcome.OK: "The last series was compared with those before it, and has no regression.",
    }
    if not earlier and outcome_of(last) != Outcome.FAILURE:
        return "There is one series of runs, and nothing yet to compare it with."
    past = Counter(alarm.kind for found in earlier for alarm in found)
    had = [counted(past[kind], kind) for kind in (Outcome.REGRESSION, Outcome.FAILURE) if past[kind]]
    return words[outcome_of(last)] + f" Earlier series had {' and '.join(had)}." * bool(had)


def _ring(plot: Plot, alarms: list[Alarm], dates: pd.Series[float], divisor: float) -> None:
    source = columns(
        date=[dates[alarm.runs].mean() for alarm in alarms], value=[(alarm.now or 0) / divisor for alarm in alarms],
        text=[alarm.text for alarm in alarms], changed=["; ".join(alarm.changed) or "-" for alarm in alarms],
    )  # fmt: skip
    ring = Scatter(x="date", y="value", size=22, line_color=FAILED, line_width=2.5, fill_alpha=0)
    hover(plot, [plot.add_glyph(source, ring, name="regressions")], ("regression", "@text"), ("changed", "@changed"))

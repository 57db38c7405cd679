"""The view that compares an experiment's variants."""

from __future__ import annotations

import pandas as pd

from dask_ballast.analysis.compare.conclusion import decide
from dask_ballast.analysis.compare.pairs import mixtures
from dask_ballast.analysis.compare.summary import readable, summarise, variant_labels
from dask_ballast.analysis.overview import Overview
from dask_ballast.analysis.runs import StoredRuns
from dask_ballast.dashboards import spread
from dask_ballast.dashboards.blocks import Block, rows_of, text
from dask_ballast.dashboards.multiples import multiples

# Figures are drawn for this many variants, and the grid shows this many runs of each; the figures count them all.
_DOTTED_VARIANTS, _DRAWN_VARIANTS, _GRID_RUNS = 60, 24, 30
_DOTS_NOTE = "A dot is a run, a cross is a run that did not finish, and the bar is the median of those that did."


def comparison(store: StoredRuns, name: str, runs: pd.DataFrame, linked: bool) -> list[Block]:
    decision = decide(store, runs)
    runs = decision.runs
    summary, labels = summarise(runs), variant_labels(runs)
    grid = {
        label: list(group[["run_id", "status"]].tail(_GRID_RUNS).itertuples(index=False))
        for label, group in runs.groupby(labels)
    }
    table = readable(summary).drop(columns="finished")
    table.insert(1, "finished", [f"{row['finished']}/{row['runs']}" for row in summary.to_dict("records")])
    blocks: list[Block] = [text("comparison_head", name, decision.text, table, grid, mixtures(store, runs), linked)]
    if len(runs) == 1:
        return blocks
    dotted = labels.isin(summary["variant"].head(_DOTTED_VARIANTS))
    blocks.append(text("heading", "Spread", _DOTS_NOTE))
    blocks += rows_of([spread.dots(runs[dotted], labels[dotted], figure) for figure in spread.AXES], 2)
    blocks += spread.speed_up(runs)
    drawn = summary.head(_DRAWN_VARIANTS)
    typical = dict(zip(drawn["variant"], map(store.run, drawn["typical_run"]), strict=True))
    queries = {label: run.queries for label, run in typical.items()}
    blocks += spread.latencies({label: table["latency_seconds"] for label, table in queries.items() if len(table)})
    note = "Each variant's median run, on shared axes. A cross marks a death."
    if len(drawn) < len(summary):
        note += f" These are the first {len(drawn)} of {len(summary)} variants."
    blocks.append(text("heading", "Side by side", note))
    return blocks + multiples({label: Overview(run) for label, run in typical.items()}, linked)

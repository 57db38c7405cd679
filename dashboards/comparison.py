"""The views that compare an experiment's variants, or two sides."""

from __future__ import annotations

from dask_ballast.analysis.compare.breakdown import breakdown, part_table
from dask_ballast.analysis.compare.conclusion import Decision, Ranking
from dask_ballast.analysis.compare.pairs import compare, figure_table
from dask_ballast.analysis.compare.summary import readable, summarise, variant_labels
from dask_ballast.analysis.overview import Overview
from dask_ballast.analysis.runs import StoredRuns
from dask_ballast.dashboards import latency, spread
from dask_ballast.dashboards.blocks import Block, rows_of, text
from dask_ballast.dashboards.multiples import multiples
from dask_ballast.store.enums import RunStatus
from dask_ballast.store.units import counted

# Limits on figures and links. Tables list every variant, and a note says what a figure omits.
_DRAWN_GROUPS, _SPREAD_VARIANTS, _DRAWN_VARIANTS, _GRID_RUNS, _LINKED_SERIES = 8, 120, 24, 30, 12
_DOTS_NOTE = "A dot is a run, a cross is one that did not finish, and the bar is the geometric mean of those that did."


def comparison(store: StoredRuns, name: str, decision: Decision, linked: bool) -> list[Block]:
    runs, groups = decision.runs, decision.groups
    series = list(enumerate(decision.all_series, 1))[-_LINKED_SERIES:] if linked else []
    conclusions = [(group.work, group.outcome.text) for group in groups]
    blocks: list[Block] = [text("comparison_head", name, conclusions, decision, series, linked)]
    for at, group in enumerate(groups):
        blocks.append(_table(group, linked))
        if at == _DRAWN_GROUPS:
            blocks.append(text("note", f"Only the first {at} of {len(groups)} pieces of work have figures."))
        elif at < _DRAWN_GROUPS and len(group.runs) > 1:
            blocks += _time_breakdown(store, group) + _figures(store, group)
    if len(runs) == 1:
        return blocks
    summary = summarise(runs)
    drawn = summary.head(_DRAWN_VARIANTS)
    note = "Each variant's median run, on shared axes. A cross marks a death."
    if len(drawn) < len(summary):
        note += f" These are the first {len(drawn)} of {len(summary)} variants."
    median_runs = {label: Overview(store.run(run_id)) for label, run_id in drawn[["variant", "typical_run"]].to_numpy()}
    return [*blocks, text("heading", "Side by side", note), *multiples(median_runs, linked)]


def two_sides(store: StoredRuns, a: str, b: str) -> list[Block]:
    found = compare(store, a, b)
    blocks: list[Block] = [text("two_sides", _side(store, a), _side(store, b), found, figure_table(found))]
    return [*blocks, text("where", part_table(found.where))] if found.where else blocks


def _side(store: StoredRuns, name: str) -> tuple[str, str]:
    """The side's name, and a description: experiments, strategies, number of runs and start time."""
    runs = store.select(name)
    kinds = [", ".join(map(str, runs[column].dropna().unique())) for column in ("experiment", "strategy")]
    began = f"{counted(len(runs), 'run')} from {runs['started'].min():%Y-%m-%d %H:%M} UTC"
    return name, "; ".join(filter(None, [*kinds, began]))


def _table(group: Ranking, linked: bool) -> Block:
    grid = {
        label: (list(runs[["run_id", "status"]].tail(_GRID_RUNS).itertuples(index=False)), len(runs) - _GRID_RUNS)
        for label, runs in group.runs.groupby(variant_labels(group.runs))
    }
    table = readable(group.summary)
    table["finished"] = [f"{row['finished']}/{row['runs']}" for row in group.summary.to_dict("records")]
    return text("variants", group.work, table, grid, linked)


def _time_breakdown(store: StoredRuns, group: Ranking) -> list[Block]:
    """The time breakdown of the two fastest variants of a Python job. Built-in workloads show supersteps instead."""
    kind = store.run(group.runs["run_id"].iloc[0]).info["settings"].get("workload", {}).get("kind", "python")
    if kind != "python" or len(group.outcome.order) < 2:
        return []
    labels, (first, second) = variant_labels(group.runs), group.outcome.order[:2]
    parts = breakdown(store, [group.runs[labels == second]], [group.runs[labels == first]])
    return [text("where", part_table(parts, second, first))] if parts else []


def _figures(store: StoredRuns, group: Ranking) -> list[Block]:
    runs, labels, note = group.runs, variant_labels(group.runs), _DOTS_NOTE
    variants = group.summary["variant"].head(_SPREAD_VARIANTS)
    if len(variants) < len(group.summary):
        note += f" Spread and latency show the first {len(variants)} of {len(group.summary)} variants."
    drawn = labels.isin(variants)
    blocks: list[Block] = [text("heading", "Spread", note, 3)]
    per_row = 2 if labels.str.len().max() <= spread.LABEL_CHARS else 1
    blocks += rows_of([spread.dots(runs[drawn], labels[drawn], figure) for figure in spread.AXES], per_row)
    finished = runs.loc[runs["status"] == RunStatus.OK, "run_id"]
    of_variant = {label: [store.run(run_id) for run_id in finished[labels == label]] for label in variants}
    return blocks + spread.speed_up(runs) + latency.of_variants(of_variant)

"""Ranks an experiment's variants. The command line, dashboard, report and exports all show this result."""

from __future__ import annotations

import html
from dataclasses import dataclass

import pandas as pd

from dask_ballast.analysis.compare.conditions import (
    ALL_SERIES,
    by_work,
    series_of,
    with_differing_columns,
    without_superseded,
)
from dask_ballast.analysis.compare.contest import FAILURES, ContestResult, Entrant, judge
from dask_ballast.analysis.compare.pairs import mixed_conditions
from dask_ballast.analysis.compare.summary import readable, summarise, variant_labels
from dask_ballast.analysis.runs import StoredRuns, infos
from dask_ballast.store.enums import RunStatus
from dask_ballast.store.errors import BallastError, unknown
from dask_ballast.store.units import counted, size


@dataclass(frozen=True)
class Ranking:
    """The ranking of variants that did the same work. ``work`` names it, and is empty if there is one group."""

    work: str
    runs: pd.DataFrame
    summary: pd.DataFrame
    outcome: ContestResult


@dataclass(frozen=True)
class Decision:
    # The runs that were ranked, their series, and every series of the experiment.
    runs: pd.DataFrame
    series: str
    all_series: list[str]
    groups: list[Ranking]
    notes: list[str]
    warnings: list[str]

    @property
    def text(self) -> str:
        outcomes = [f"For {g.work}: {g.outcome.text}" if g.work else g.outcome.text for g in self.groups]
        return " ".join(outcomes + self.notes)

    @property
    def winner(self) -> str | None:
        """The winning variant, or None if there is no clear winner or the variants did different work."""
        return self.groups[0].outcome.winner if len(self.groups) == 1 else None

    @property
    def table(self) -> pd.DataFrame:
        """A row of figures for each variant."""
        return summarise(self.runs)

    def __repr__(self) -> str:
        return f"{readable(self.table).to_string(index=False)}\n{self.text}"

    def _repr_html_(self) -> str:
        return f"{readable(self.table).to_html(index=False)}<p>{html.escape(self.text)}</p>"

    @property
    def leading_run(self) -> str:
        """The median run of the variant that leads the first group."""
        group = self.groups[0]
        return str(group.summary.set_index("variant").loc[group.outcome.order[0], "typical_run"])


def decide(store: StoredRuns, runs: pd.DataFrame, series: str | None = None) -> Decision:
    """Rank one experiment's runs. ``series`` is a series id, ``ALL_SERIES``, or None for the last series."""
    known = infos(store)
    runs = runs if len(runs) == 1 else without_superseded(runs, known)
    run_series, ended = series_of(runs, known), runs["status"] != RunStatus.RUNNING
    all_series = list(dict.fromkeys(run_series))
    if series is None:
        series = str((run_series[ended] if ended.any() else run_series).iloc[-1])
    elif series not in (ALL_SERIES, *all_series):
        raise BallastError(unknown("series", series, [ALL_SERIES, *all_series]))
    runs = with_differing_columns(runs if series == ALL_SERIES else runs[run_series == series], known)
    groups = [_ranking(work, group) for work, group in by_work(runs).items()]
    notes = _notes(runs, groups)
    if len(all_series) > 1:
        which = "pools all" if series == ALL_SERIES else f"is number {all_series.index(series) + 1} of"
        notes.append(f"This {which} {len(all_series)} series of the experiment.")
    return Decision(runs, series, all_series, groups, notes, mixed_conditions(store, runs))


def _ranking(work: str, runs: pd.DataFrame) -> Ranking:
    variants = runs.groupby(variant_labels(runs), sort=False)
    return Ranking(work, runs, summarise(runs), judge([Entrant.of(str(label), [rows]) for label, rows in variants]))


def _notes(runs: pd.DataFrame, groups: list[Ranking]) -> list[str]:
    notes = []
    if len(groups) > 1:
        notes.append(f"The variants did {len(groups)} different pieces of work, and each is ranked by itself.")
    else:
        sent = groups[0].summary.dropna(subset="network_bytes").sort_values("network_bytes").to_dict("records")
        if sent and sent[-1]["network_bytes"] > 1.1 * sent[0]["network_bytes"]:
            least, most = (f"{size(row['network_bytes'])} ({row['variant']})" for row in (sent[0], sent[-1]))
            notes.append(f"Traffic between workers ran from {least} to {most}.")
    if failed := int(runs["status"].isin(FAILURES).sum()):
        notes.append(f"{failed} of {counted(len(runs), 'run')} did not finish.")
    if interrupted := int((runs["status"] == RunStatus.INTERRUPTED).sum()):
        notes.append(f"Interrupted, and held against no variant: {counted(interrupted, 'run')}.")
    if running := int((runs["status"] == RunStatus.RUNNING).sum()):
        notes.append(f"Still going: {counted(running, 'run')}.")
    if deaths := int(runs["worker_deaths"].sum()):
        notes.append(f"{counted(deaths, 'worker')} died.")
    return notes

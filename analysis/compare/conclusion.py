"""An experiment's outcome, as the command line, the page, the report and the export all give it."""

from __future__ import annotations

import html
from dataclasses import dataclass

import pandas as pd

from dask_ballast.analysis.compare.conditions import ALL_SERIES, by_work, series_of, told_apart, without_superseded
from dask_ballast.analysis.compare.contest import FAILURES, ContestResult, Entrant, judge
from dask_ballast.analysis.compare.pairs import mixtures
from dask_ballast.analysis.compare.summary import readable, summarise, variant_labels
from dask_ballast.analysis.runs import StoredRuns, infos
from dask_ballast.store.enums import RunStatus
from dask_ballast.store.errors import BallastError, unknown
from dask_ballast.store.units import counted, size


@dataclass(frozen=True)
class Ranking:
    """The variants that did one piece of work. ``work`` is empty where all did the same."""

    work: str
    runs: pd.DataFrame
    summary: pd.DataFrame
    outcome: ContestResult


@dataclass(frozen=True)
class Decision:
    # The runs that it rests on, their series, and all the series that there were to choose from.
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
        """None if none is clear, or if the variants did different work."""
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
    """Of one experiment's runs: those of the named series, of ``ALL_SERIES``, or else of the last."""
    known = infos(store)
    runs = runs if len(runs) == 1 else without_superseded(runs, known)
    each, ended = series_of(runs, known), runs["status"] != RunStatus.RUNNING
    all_series = list(dict.fromkeys(each))
    if series is None:
        series = str((each[ended] if ended.any() else each).iloc[-1])
    elif series not in (ALL_SERIES, *all_series):
        raise BallastError(unknown("series", series, [ALL_SERIES, *all_series]))
    runs = told_apart(runs if series == ALL_SERIES else runs[each == series], known)
    groups = [_group(work, group) for work, group in by_work(runs).items()]
    notes = _notes(runs, groups)
    if len(all_series) > 1:
        which = "pools all" if series == ALL_SERIES else f"is number {all_series.index(series) + 1} of"
        notes.append(f"This {which} {len(all_series)} series of the experiment.")
    return Decision(runs, series, all_series, groups, notes, mixtures(store, runs))


def _group(work: str, runs: pd.DataFrame) -> Ranking:
    variants = runs.groupby(variant_labels(runs), sort=False)
    return Ranking(work, runs, summarise(runs), judge([Entrant.of(str(label), [each]) for label, each in variants]))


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
    if cut := int((runs["status"] == RunStatus.INTERRUPTED).sum()):
        notes.append(f"Interrupted, and held against no variant: {counted(cut, 'run')}.")
    if going := int((runs["status"] == RunStatus.RUNNING).sum()):
        notes.append(f"Still going: {counted(going, 'run')}.")
    if deaths := int(runs["worker_deaths"].sum()):
        notes.append(f"{counted(deaths, 'worker')} died.")
    return notes

"""Compares two sets of runs figure by figure, for ``Store.compare`` and ``ballast compare A B``."""

from __future__ import annotations

import html
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from operator import methodcaller
from typing import Any

import pandas as pd

from dask_ballast.analysis.compare.breakdown import TimeShare, breakdown
from dask_ballast.analysis.compare.conditions import Info, Infos, differing_work_keys, series_of, without_superseded
from dask_ballast.analysis.compare.contest import Entrant, judge
from dask_ballast.analysis.compare.intervals import CONFIDENCE, Difference, difference
from dask_ballast.analysis.compare.summary import FORMS, TITLES, variant_labels
from dask_ballast.analysis.compare.verdict import Alarm, Runs, assess
from dask_ballast.analysis.runs import StoredRuns, infos, swept_columns
from dask_ballast.store.enums import RunStatus
from dask_ballast.store.errors import BallastError
from dask_ballast.store.provenance import without_folders
from dask_ballast.store.units import MISSING, counted


@dataclass(frozen=True)
class Comparison:
    figures: dict[str, Difference]
    warnings: list[str]
    # The share of each side's runs that did not finish.
    unfinished: tuple[float, float]
    conclusion: str = ""
    # Where the time went, the greatest difference first.
    where: list[TimeShare] = field(default_factory=list)
    # For each of B's variants, its name and the runs of A and of B.
    _variants: list[tuple[str, Runs, Runs]] = field(default_factory=list, repr=False)
    _known: Infos = field(default_factory=dict, repr=False)

    def __repr__(self) -> str:
        return "\n".join([figure_table(self).to_string(index=False), self.conclusion, *self.warnings])

    def _repr_html_(self) -> str:
        words = "".join(f"<p>{html.escape(text)}</p>" for text in (self.conclusion, *self.warnings))
        return figure_table(self).to_html(index=False) + words

    def alarms(self, tolerance: float) -> list[Alarm]:
        """B's failed runs, its significant regressions beyond ``tolerance``, and what could not be compared."""
        return [alarm for variant in self._variants for alarm in assess(*variant, self._known, tolerance)]


def compare(store: StoredRuns, a: str, b: str) -> Comparison:
    """B against A. Each is a run, an experiment, or ``"experiment:strategy"``."""
    named, known = {"A": store.select(a), "B": store.select(b)}, infos(store)
    sides = {label: runs if len(runs) == 1 else without_superseded(runs, known) for label, runs in named.items()}
    # Match only on keys that vary within a side, so that two strategies can be compared over the same sweep.
    keys = list(dict.fromkeys(key for runs in sides.values() for key in _varying(runs)))
    of_a, of_b = (_by_variant(runs, keys) for runs in sides.values())
    if not (matched := [(runs, of_b[label]) for label, runs in of_a.items() if label in of_b]):
        raise BallastError(f"{a} and {b} agree in no value of {', '.join(keys)}; name sides that share a variant")
    warnings = []
    if unmatched := len(of_a.keys() ^ of_b.keys()):
        warnings.append(f"{counted(unmatched, 'variant')} on one side only, left out")
    figures = {name: difference([(_finished(a, name), _finished(b, name)) for a, b in matched]) for name in FORMS}
    for label, runs in sides.items():
        if unfinished := int((runs["status"] != RunStatus.OK).sum()):
            warnings.append(
                f"{label}: {unfinished} of {counted(len(runs), 'run')} did not finish, and have no figures here"
            )
        if with_deaths := int((runs["worker_deaths"] > 0).sum()):
            warnings.append(f"{label}: {counted(with_deaths, 'run')} lost a worker")
        warnings += [f"{label}: {warning}" for warning in mixed_conditions(store, runs)]
    variants = [[pair[side] for pair in matched] for side in (0, 1)]
    described = [[known[run_id] for runs in side for run_id in runs["run_id"]] for side in variants]
    warnings += [f"the runs differ in {aspect}" for aspect in _differences(*described)]
    first, second = (float((runs["status"] != RunStatus.OK).mean()) for runs in sides.values())
    conclusion = _other_work(*described) or judge([Entrant.of("A", variants[0]), Entrant.of("B", variants[1])]).text
    for label, runs in sides.items():
        if (series := series_of(runs, known).nunique()) > 1:
            conclusion += f" {label} pools {series} series."
    to_assess: list[tuple[str, Runs, Runs]] = [
        (label, of_a[label].to_dict("records") if label in of_a else [], runs.to_dict("records"))
        for label, runs in of_b.items()
    ]
    return Comparison(figures, warnings, (first, second), conclusion, breakdown(store, *variants), to_assess, known)


def figure_table(comparison: Comparison) -> pd.DataFrame:
    """Format a comparison as a table of strings, for a terminal or a page."""

    def ratio(value: float | None) -> str:
        return MISSING if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

    def interval(found: Difference) -> str:
        if found.low is None or found.high is None:
            return MISSING if found.low is None else f"over {ratio(found.low)}"
        return f"{ratio(found.low)} to {ratio(found.high)}"

    return pd.DataFrame(
        {
            "figure": TITLES[name],
            "verdict": found.verdict,
            "B / A": ratio(found.ratio),
            f"{CONFIDENCE:.0%} interval": interval(found),
            "A": FORMS[name](found.a),
            "B": FORMS[name](found.b),
        }
        for name, found in comparison.figures.items()
    )


def _other_work(a: list[Info], b: list[Info]) -> str | None:
    keys = differing_work_keys(a, b, edits=True)
    return f"No winner is named: A and B did different work, by their {', '.join(keys)}." if keys else None


def mixed_conditions(store: StoredRuns, runs: pd.DataFrame) -> list[str]:
    """Warnings for variants whose runs were made under different conditions, such as before and after an edit."""
    known, aspects = infos(store), set[str]()
    for _, ids in runs["run_id"].groupby(variant_labels(runs)):
        described = [known[run_id] for run_id in ids if run_id in known]
        aspects.update(_differences(described[:1], described))
    return [f"runs of one variant differ in {aspect}" for aspect in sorted(aspects)]


def _varying(runs: pd.DataFrame) -> list[str]:
    return [key for key in ("strategy", *swept_columns(runs)) if runs[key].map(str).nunique() > 1]


def _by_variant(runs: pd.DataFrame, keys: list[str]) -> dict[str, pd.DataFrame]:
    labels = runs[keys].map(str).agg(" ".join, axis=1) if keys else pd.Series("", runs.index)
    return {str(label): group for label, group in runs.groupby(labels)}


def _finished(runs: pd.DataFrame, figure: str) -> list[float]:
    return runs.loc[runs["status"] == RunStatus.OK, figure].dropna().tolist() if figure in runs else []


def _differences(a: list[Info], b: list[Info]) -> list[str]:
    found = [name for name in ("machine", "versions") if len(_distinct(a + b, methodcaller("get", name))) > 1]
    aspects: dict[str, Callable[[Info], Any]] = {
        "input or its settings": lambda info: without_folders(info["settings"].get("workload", {})),
        "the content of input files": lambda info: info.get("inputs"),
        "workers": lambda info: info["settings"].get("workers"),
        "faults": lambda info: info["settings"].get("faults"),
    }
    return found + [name for name, aspect in aspects.items() if _distinct(a, aspect) != _distinct(b, aspect)]


def _distinct(described: list[Info], aspect: Callable[[Info], Any]) -> set[str]:
    return {json.dumps(aspect(info), sort_keys=True) for info in described}

"""Whether B differs from A by more than their runs differ among themselves."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from dask_ballast.analysis.runs import Store, infos, swept_columns
from dask_ballast.store.schema import FIGURES
from dask_ballast.store.units import counted

# Above 95%, so that identical pairs stay under 5% of false alarms when the noise is not quite log-normal.
CONFIDENCE = 0.98
Verdict = Literal["lower", "higher", "no-difference", "too-few-runs"]
# A's values and B's, for one variant that both have.
Pair = tuple[Sequence[float], Sequence[float]]


@dataclass(frozen=True)
class Difference:
    """B against A. A ratio to zero is None."""

    ratio: float | None
    low: float | None
    high: float | None
    verdict: Verdict


@dataclass(frozen=True)
class Comparison:
    figures: dict[str, Difference]
    warnings: list[str]
    # The share of each side's runs that did not finish.
    unfinished: tuple[float, float]

    def worse_by(self, share: float) -> list[str]:
        """What is surely higher in B, and by more than ``share``."""
        worse = [
            name
            for name, found in self.figures.items()
            if found.verdict == "higher" and (found.ratio is None or found.ratio > 1 + share)
        ]
        return worse + ["unfinished runs"] * (self.unfinished[1] > self.unfinished[0])


def difference(pairs: Sequence[Pair]) -> Difference:
    """Welch's interval on the logarithms, with each variant weighing alike; on the values where any is zero."""
    sides = [(np.asarray(a, float), np.asarray(b, float)) for a, b in pairs if len(a) and len(b)]
    if not sides:
        return Difference(None, None, None, "too-few-runs")
    positive = all(side.min() > 0 for pair in sides for side in pair)
    base = float(np.mean([a.mean() for a, _ in sides]))
    if positive:
        sides = [(np.log(a), np.log(b)) for a, b in sides]
    change = float(np.mean([b.mean() - a.mean() for a, b in sides]))

    def as_ratio(value: float) -> float | None:
        if positive:
            return math.exp(min(value, 700))
        return max(0.0, 1 + value / base) if base else 1.0 if value == 0 else None

    samples = [side for pair in sides for side in pair]
    if min(map(len, samples)) < 2:
        return Difference(as_ratio(change), None, None, "too-few-runs")
    variances = np.array([side.var(ddof=1) / len(side) for side in samples])
    margin = 0.0
    if variances.sum() > 1e-24:
        freedom = variances.sum() ** 2 / sum(v**2 / (len(side) - 1) for v, side in zip(variances, samples, strict=True))
        margin = float(stdtrit(freedom, (1 + CONFIDENCE) / 2) * math.sqrt(variances.sum()) / len(sides))
    verdict: Verdict = "no-difference" if abs(change) <= margin + 1e-12 else "higher" if change > 0 else "lower"
    return Difference(as_ratio(change), as_ratio(change - margin), as_ratio(change + margin), verdict)


def compare(store: Store, a: str, b: str) -> Comparison:
    """B against A. Each is a run, an experiment, or ``"experiment:strategy"``."""
    sides = {"A": store.select(a), "B": store.select(b)}
    variants = [_by_variant(runs) for runs in sides.values()]
    warnings = []
    if all(len(side) == 1 for side in variants):
        matched = [(sides["A"], sides["B"])]
    else:
        matched = [(runs, variants[1][key]) for key, runs in variants[0].items() if key in variants[1]]
        if lone := len(variants[0].keys() ^ variants[1].keys()):
            warnings.append(f"{counted(lone, 'variant')} on one side only, left out")
    figures = {name: difference([(_finished(a, name), _finished(b, name)) for a, b in matched]) for name in FIGURES}
    for label, runs in sides.items():
        if unfinished := int((runs["status"] != "ok").sum()):
            warnings.append(
                f"{label}: {unfinished} of {counted(len(runs), 'run')} did not finish, and have no figures here"
            )
        if wounded := int((runs["worker_deaths"] > 0).sum()):
            warnings.append(f"{label}: {counted(wounded, 'run')} lost a worker")
    known = infos(store)
    described = [[known[run_id] for run_id in runs["run_id"]] for runs in sides.values()]
    warnings += [f"the runs differ in {aspect}" for aspect in differences(*described)]
    first, second = (float((runs["status"] != "ok").mean()) for runs in sides.values())
    return Comparison(figures, warnings, (first, second))


def _by_variant(runs: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """By what varies within this side, so that two strategies can be compared over the same sweep."""
    keys = [key for key in ("strategy", *swept_columns(runs)) if runs[key].astype(str).nunique() > 1]
    labels = runs[keys].astype(str).agg(" ".join, axis=1) if keys else pd.Series("", runs.index)
    return {str(label): group for label, group in runs.groupby(labels)}


def _finished(runs: pd.DataFrame, figure: str) -> list[float]:
    return runs.loc[runs["status"] == "ok", figure].dropna().tolist()


def differences(a: list[dict[str, Any]], b: list[dict[str, Any]]) -> list[str]:
    def distinct(infos: list[dict[str, Any]], *path: str) -> set[str]:
        values: list[Any] = infos
        for key in path:
            values = [(value or {}).get(key) for value in values]
        return {json.dumps(value, sort_keys=True) for value in values}

    aspects = [name for name in ("machine", "versions") if len(distinct(a + b, name)) > 1]
    paths = {
        "input or its settings": ("settings", "workload"),
        "the content of input files": ("inputs",),
        "workers": ("settings", "workers"),
        "faults": ("settings", "faults"),
    }
    return aspects + [name for name, path in paths.items() if distinct(a, *path) != distinct(b, *path)]

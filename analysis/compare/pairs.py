"""Whether B differs from A by more than their runs differ among themselves."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import methodcaller
from typing import Any, Literal

import numpy as np
import pandas as pd

from dask_ballast.analysis.compare.summary import variant_labels
from dask_ballast.analysis.runs import StoredRuns, infos, swept_columns
from dask_ballast.store.enums import RunStatus
from dask_ballast.store.errors import BallastError
from dask_ballast.store.provenance import without_folders
from dask_ballast.store.schema import FIGURES
from dask_ballast.store.units import counted

# Above 95%, so that identical pairs stay under 5% of false alarms when the noise is not quite log-normal.
CONFIDENCE = 0.98
Verdict = Literal["lower", "higher", "no-difference", "too-few-runs"]
# A's values and B's, for one variant that both have.
Pair = tuple[Sequence[float], Sequence[float]]
Info = dict[str, Any]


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
    from scipy.special import stdtrit  # here, so that opening a store does not wait for SciPy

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


def compare(store: StoredRuns, a: str, b: str) -> Comparison:
    """B against A. Each is a run, an experiment, or ``"experiment:strategy"``."""
    sides = {"A": store.select(a), "B": store.select(b)}
    # Only what varies within a side, so that two strategies can be compared over the same sweep.
    keys = list(dict.fromkeys(key for runs in sides.values() for key in _varying(runs)))
    of_a, of_b = (_by_variant(runs, keys) for runs in sides.values())
    if not (matched := [(runs, of_b[label]) for label, runs in of_a.items() if label in of_b]):
        raise BallastError(f"{a} and {b} agree in no value of {', '.join(keys)}; name sides that share a variant")
    warnings = []
    if lone := len(of_a.keys() ^ of_b.keys()):
        warnings.append(f"{counted(lone, 'variant')} on one side only, left out")
    figures = {name: difference([(_finished(a, name), _finished(b, name)) for a, b in matched]) for name in FIGURES}
    for label, runs in sides.items():
        if unfinished := int((runs["status"] != RunStatus.OK).sum()):
            warnings.append(
                f"{label}: {unfinished} of {counted(len(runs), 'run')} did not finish, and have no figures here"
            )
        if wounded := int((runs["worker_deaths"] > 0).sum()):
            warnings.append(f"{label}: {counted(wounded, 'run')} lost a worker")
        warnings += [f"{label}: {warning}" for warning in mixtures(store, runs)]
    known = infos(store)
    described = [[known[run_id] for pair in matched for run_id in pair[side]["run_id"]] for side in (0, 1)]
    warnings += [f"the runs differ in {aspect}" for aspect in _differences(*described)]
    first, second = (float((runs["status"] != RunStatus.OK).mean()) for runs in sides.values())
    return Comparison(figures, warnings, (first, second))


def mixtures(store: StoredRuns, runs: pd.DataFrame) -> list[str]:
    """An experiment's name may cover runs that were made under other conditions, as before and after an edit."""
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
    return runs.loc[runs["status"] == RunStatus.OK, figure].dropna().tolist()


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

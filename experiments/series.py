"""A series is the runs that one command makes of an experiment. This orders them, and finds what to resume."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dask_ballast.experiments.definition.files import Experiment, Variant
from dask_ballast.store.enums import RunStatus
from dask_ballast.store.reader import list_runs
from dask_ballast.store.writer import new_id


def run_order(experiment: Experiment) -> list[tuple[Variant, int]]:
    """Repeats are interleaved, and each starts at another variant, so that drift favours none."""
    variants = experiment.variants
    return [
        (variants[(index + repeat) % len(variants)], repeat + 1)
        for repeat in range(experiment.repeats)
        for index in range(len(variants))
    ]


@dataclass(frozen=True)
class Series:
    name: str = field(default_factory=new_id)
    # The ids of the completed runs, by their position in ``run_order``, counted from 1.
    done: dict[int, str] = field(default_factory=dict)
    # The number of runs that cannot be reused, because the experiment or its input has changed.
    outdated: int = 0


def resumed(experiment: Experiment, store: Path) -> Series:
    """The experiment's last series. A failed run counts as done; an interrupted one does not."""
    runs = {path.stem: meta for path, meta in list_runs(store) if meta.get("experiment") == experiment.name}
    last = next((meta["series"] for meta in reversed(runs.values()) if "series" in meta), None)
    results: dict[Any, list[str]] = {}
    for run_id, meta in runs.items():
        if (
            last
            and meta.get("series") == last
            and meta["status"] != RunStatus.INTERRUPTED
            and not meta.get("cut_short")
        ):
            results.setdefault((meta["fingerprint"], meta["repeat"]), []).append(run_id)
    done = {
        number: found.pop()
        for number, (variant, repeat) in enumerate(run_order(experiment), 1)
        if (found := results.get((variant.fingerprint, repeat)))
    }
    current = {variant.fingerprint for variant in experiment.variants}
    outdated = sum(len(found) for (fingerprint, _), found in results.items() if fingerprint not in current)
    return Series(last if last and (done or not outdated) else new_id(), done, outdated)

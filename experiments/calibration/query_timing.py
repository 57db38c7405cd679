"""Fits the per-phase query cost model to some of an experiment's queries, and tests it on the others."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dask_ballast.store.errors import BallastError
from dask_ballast.workloads.text import query_model
from dask_ballast.workloads.text.messages import QueryPlan
from dask_ballast.workloads.text.query_model import PHASES, relative_deviation
from dask_ballast.workloads.text.query_work import Vector
from dask_ballast.workloads.text.sequential import Sequential
from dask_ballast.workloads.text.workload import Queries

GROUP = 50
_LEAST_QUERIES, _MOST_QUERIES, _MOST_TESTED = 4 * GROUP, 10_000, 3500
# Training queries are sampled into overlapping groups, to get more data points than the model has terms.
_FITTED_GROUPS, _REPEATS, _DISK_REPEATS = 200, 15, 9


def time_queries(workload: Queries, folder: Path, seed: int = 0) -> dict[str, Any]:
    """The fitted model and its errors. Where the OS allows, posting lists are also timed from a file in ``folder``."""
    spec, texts = workload.on_one_core()
    rng = np.random.default_rng(seed)
    engine = Sequential(spec)
    plan = engine.plan([texts[at] for at in rng.permutation(len(texts))[:_MOST_QUERIES]])
    if (count := len(plan.queries)) < _LEAST_QUERIES:
        raise BallastError(f"--queries: only {count} have a word of the corpus; give at least {_LEAST_QUERIES}")
    held_out = min(_MOST_TESTED, count // 2 // GROUP * GROUP)
    tested = list(np.arange(held_out).reshape(-1, GROUP))
    fitted = [rng.choice(np.arange(held_out, count), GROUP, replace=False) for _ in range(_FITTED_GROUPS)]
    plans = [plan.where(np.isin(np.arange(count), group)) for group in [*tested, *fitted]]
    # Noise only adds time, so take the minimum of the repeats. A second set shows how repeatable that is.
    times = _times(engine, plans, rng)
    first, second = times[::2].min(axis=0), times[1::2].min(axis=0)

    counts = query_model.counts(engine.shard, plan, engine.top)
    model = query_model.fit(query_model.summed(counts, fitted), dict(zip(PHASES, first[len(tested) :].T, strict=True)))
    phases = query_model.simulate(model, query_model.summed(counts, tested))
    simulated, measured = np.sum(list(phases.values()), axis=0), first[: len(tested)].sum(axis=1)
    again, mean = second[: len(tested)].sum(axis=1), first[len(tested) :].sum(axis=1).mean()
    found = {
        "fitted_queries": count - held_out,
        "tested_queries": held_out,
        "model": model,
        "unit_seconds": query_model.unit_seconds(model, counts),
        "query_seconds": {phase: float(seconds.mean() / GROUP) for phase, seconds in phases.items()},
        "errors": {"memory": _errors(simulated, again, mean, measured)},
    }
    if hasattr(os, "posix_fadvise"):
        reading, read = _disk(engine, plans[: len(tested) + 10], len(tested), folder, rng)
        on_disk = (simulated + reading, again + read[1, : len(tested)], mean + read[0, len(tested) :].mean())
        found["errors"]["disk"] = _errors(*on_disk, measured + read[0, : len(tested)])  # type: ignore[index]
    return found


def _times(engine: Sequential, plans: list[QueryPlan], rng: np.random.Generator) -> NDArray[Any]:
    """CPU seconds, indexed by repeat, group and phase."""
    engine.cpu_seconds(plans[0])  # warm-up, so that compilation is not timed
    times = np.zeros((2 * _REPEATS, len(plans), len(PHASES)))
    for repeat in times:
        for at in rng.permutation(len(plans)):
            seconds = engine.cpu_seconds(plans[at])
            repeat[at] = [seconds[phase] for phase in PHASES]
    return times


def _disk(
    engine: Sequential, plans: list[QueryPlan], tested: int, folder: Path, rng: np.random.Generator
) -> tuple[Vector, NDArray[Any]]:
    """The simulated read time of each tested group, and two measured read times of every group."""
    lists = [engine.blocks(plan) for plan in plans]
    seeks, modes = [], []
    read = np.zeros((2 * _DISK_REPEATS, len(plans)))
    with tempfile.TemporaryFile(dir=folder) as file:
        blocks = engine.on_disk(file)
        # A shared disk's speed drifts, so it is surveyed between the repeats.
        for repeat in read:
            disk = blocks.survey()
            seeks += disk["seek_seconds"]
            modes.append(disk["block_seconds"])
            for at in rng.permutation(len(plans)):
                repeat[at] = sum(map(blocks.read_seconds, *lists[at]))
    disk = {"seek_seconds": seeks, "block_seconds": np.median(modes)}
    simulated = [query_model.disk_seconds(disk, len(counts), counts.sum(), rng) for _, counts in lists[:tested]]
    return np.array(simulated), np.array([np.median(read[::2], axis=0), np.median(read[1::2], axis=0)])


def _errors(simulated: Vector, again: Vector, mean: float, measured: Vector) -> dict[str, float]:
    estimates = {"model": simulated, "repeat": again, "mean": np.full(len(measured), mean)}
    return {name: relative_deviation(values, measured) for name, values in estimates.items()}

"""Predictions against real runs: prediction.py [pairs] [queries] [million] [curves]

Runs that --store DIR holds already are not made again. --plots DIR writes pictures of the results.
"""

import argparse
import statistics
import tempfile
import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import numpy as np
from harness import DATA, need, row, spread
from pairs import GCIDE, PAIRS
from pictures import picture, scatter, speed_up

import dask_ballast as ballast
from dask_ballast.cli.calibrate import calibrate
from dask_ballast.experiments.calibration.query_timing import time_queries
from dask_ballast.experiments.definition.files import build_experiment
from dask_ballast.experiments.runner import Runner
from dask_ballast.mapping.strategies.registry import resolve
from dask_ballast.prediction.predict import Predictor
from dask_ballast.prediction.simulator.costs import Costs
from dask_ballast.prediction.simulator.hardware import Hardware
from dask_ballast.prediction.simulator.job import SimulatedTask
from dask_ballast.prediction.simulator.scheduler import Simulation
from dask_ballast.store.calibration import read_calibration
from dask_ballast.store.reader import list_runs
from dask_ballast.store.shapes import parse_shape

ROUNDS = 3
FIGURES = ("seconds", "peak_memory_bytes", "network_bytes")
# Traffic is compared as if each side had sent this much more, since an error is no share of nothing.
LITTLE_BYTES = 1e5


def experiment(name, workload, workers, strategy, changed=None):
    document = {
        "strategy": strategy,
        "timeout": "90s",
        "cluster": {"workers": workers},
        "workload": workload | (changed or {}),
    }
    return build_experiment(document, Path.cwd(), name)


def measured(store, name, workload, settings, once=0):
    """For each setting its runs, made in turn so that drift favours none. The first ``once`` get only one."""
    labels = [f"{name} {setting}" for setting in settings]
    for number in range(ROUNDS):
        for label, setting in list(zip(labels, settings, strict=True))[once * bool(number) :]:
            if sum(meta["experiment"] == label for _, meta in list_runs(store)) <= number:
                planned = experiment(label, workload, *setting)
                with closing(Runner(planned, store)) as runner:
                    np.ones(2_500_000_000 * (workload["kind"] == "python"), np.uint8)  # as in adaptive.py
                    runner.run(planned.variants[0], number + 1)
    opened = ballast.open_store(store)
    return [opened.select(label) for label in labels]


def median_run(store, runs):
    return Predictor(ballast.open_store(store).run(runs.sort_values("seconds")["run_id"].iloc[len(runs) // 2]))


def pairs(store, plots):
    errors, called, points, noise, races = defaultdict(list), [], [], [], defaultdict(list)
    row(
        "recorded",
        "predicted on",
        "seconds",
        "predicted",
        "error",
        "peak MB",
        "error",
        "sent MB",
        "error",
        "deaths",
        "predicted",
    )
    for name, (workload, recorded, targets) in PAIRS.items():
        own, *others = measured(store, name, workload, [recorded, *targets])
        predictor = median_run(store, own)
        for (workers, strategy, *changed), runs in zip(targets, others, strict=True):
            keys = {key: str(value).lower() for key, value in (changed[0] if changed else {}).items()}
            found = predictor.predict(predictor.hardware(parse_shape(workers)), strategy, keys)
            real, cells = runs[[*FIGURES, "worker_deaths"]].median(), []
            for figure in FIGURES:
                slack = LITTLE_BYTES * (figure == "network_bytes")
                errors[figure].append((getattr(found, figure) + slack) / (real[figure] + slack) - 1)
                shown = (
                    [spread(list(runs[figure])), f"{found.seconds:.2f}"]
                    if figure == "seconds"
                    else [f"{real[figure] / 1e6:,.1f}"]
                )
                cells += [*shown, f"{errors[figure][-1]:+.0%}"]
            called.append(bool(found.worker_deaths) == bool(real["worker_deaths"]))
            errors["inside"].append(found.seconds_low <= real["seconds"] <= found.seconds_high)
            noise += [abs(seconds / real["seconds"] - 1) for seconds in runs["seconds"].sort_values().iloc[[0, -1]]]
            points.append((workload["kind"], real["seconds"], found.seconds))
            races[name, workers, repr(keys)].append((found.seconds, real["seconds"]))
            setting = ", ".join([workers, strategy, *map("=".join, keys.items())])
            row(f"{name}, {', '.join(recorded)}", setting, *cells, f"{real['worker_deaths']:.0f}", found.worker_deaths)
    for figure in FIGURES:
        row(f"median error in {figure}", f"{statistics.median(map(abs, errors[figure])):.1%}")
    row("a repeat's median distance from the median time", f"{statistics.median(noise):.1%}")
    row("times inside their interval", f"{sum(errors['inside'])} of {len(called)}")
    row("deaths or none called rightly", f"{sum(called)} of {len(called)}")
    lags = [min(race)[1] / min(real for _, real in race) for race in races.values() if len(race) > 1]
    row(f"the strategy predicted fastest, to the fastest measured, in {len(lags)} races", spread(lags))
    if plots:
        picture(scatter(points), plots / "predicted-measured.png")


def queries(store, plots):
    workload = GCIDE | {"queries": str(need(DATA / "query-logs" / "topics.mq.1-10000.txt")), "undecodable": "replace"}
    built = experiment("model", workload, "1GB", "dask").variants[0].workload
    found = [time_queries(built, store, seed)["errors"] for seed in range(3)]
    row("lists in", "the model (%)", "a repeat (%)", "always the mean (%)")
    for place in found[0]:
        row(place, *(spread([100 * each[place][rival] for each in found], 1) for rival in ("model", "repeat", "mean")))


def million(store, plots):
    def script(simulation):
        """Producers, a consumer of each, and a tree of sums."""
        chance, count = np.random.default_rng(0), 470_600
        works = [
            SimulatedTask("make", (), seconds, 0, 10**7, 10**8, kin=count)
            for seconds in chance.uniform(0.5, 2, count).tolist()
        ]
        works += (level := [SimulatedTask("use", [work], 0.3, 0, 10**3, 10**7) for work in works])
        while len(level) > 1:
            works += (
                level := [SimulatedTask("sum", level[at : at + 9], 0.01, 0, 10**3) for at in range(0, len(level), 9)]
            )
        for at, work in enumerate(works):
            work.priority = (0, at) if at < count else (-1, at)
        simulation.submit(works, level)
        yield level

    for strategy in ("dask", "adaptive"):
        began = time.perf_counter()
        simulation = Simulation(Hardware(parse_shape("1000x4GB"), 1e9 / 8), resolve(strategy), Costs(), 10**8, 0)
        outcome = simulation.run(script(simulation))
        assert not outcome.failure
        row(f"{outcome.tasks:,} tasks on 1,000 workers", strategy, f"{time.perf_counter() - began:.0f} s")


def curves(store, plots):
    workload = GCIDE | {"queries": str(need(DATA / "query-logs" / "topics.mq.1-10000.txt")), "undecodable": "replace"}
    predictor = median_run(store, *measured(store, "curves", workload, [("2x2GB", "location")], once=1))
    counts, found = [1, 2, 5, 10, 20, 50, 100, 300, 1000], {}
    row("speed-up", *counts)
    for factor in (1, 100, 1000):
        for layout in ("local", "global"):
            keys = {"layout": layout, "corpus_factor": str(factor)}
            shapes = [Hardware(parse_shape(f"{count}x256GB"), 10e9 / 8) for count in counts]
            times = [predictor.predict(shape, "location", keys, seeds=1).seconds for shape in shapes]
            label = f"{layout}, the corpus times {factor:,}"
            found[label] = gains = [times[0] / seconds for seconds in times]
            row(label, *(f"{gain:.3g}" for gain in gains))
    if plots:
        picture(speed_up(counts, found), plots / "simulated-speed-up.png")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (pairs, queries, million, curves)}
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--store", type=Path)
    parser.add_argument("--plots", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.store or Path(scratch)
        if not read_calibration(folder).get("costs"):
            calibrate(["--store", str(folder)], standalone_mode=False)
        for part in options.parts:
            parts[part](folder, options.plots)

"""Predictions against real runs: prediction.py [pairs] [queries] [million] [curves]

Runs that --store DIR holds already are not made again. --plots DIR writes pictures of the results.
"""

import argparse
import statistics
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, closing, contextmanager
from itertools import pairwise, product
from pathlib import Path

import numpy as np
from harness import DATA, middle, need, row, spread
from pairs import GCIDE, PAIRS
from pictures import picture, scatter, speed_up

import dask_ballast as ballast
from dask_ballast.cli.calibrate import calibrate
from dask_ballast.clusters.processes import descendants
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

ROUNDS = 7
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


@contextmanager
def suspended(processes):
    """An idle cluster's workers would take CPU time from the other's."""
    for process in processes:
        process.suspend()
    try:
        yield
    finally:
        for process in processes:
            process.resume()


def in_turn(store, label, workload, settings):
    """For each setting its runs, made in turn on clusters that stay up, so that a change of speed reaches all."""
    labels, opened = [f"{label}: {setting}" for setting in settings], ballast.open_store(store)
    with ExitStack() as stack:
        planned = [experiment(name, workload, *setting) for name, setting in zip(labels, settings, strict=True)]
        runners = [stack.enter_context(closing(Runner(each, store))) for each in planned]
        workers = {runner: set() for runner in runners}
        for number, (each, runner) in product(range(ROUNDS), zip(planned, runners, strict=True)):
            if sum(meta["experiment"] == each.name for _, meta in list_runs(store)) <= number:
                others = set().union(*(workers[other] for other in runners if other is not runner))
                with suspended(others):
                    assert runner.run(each.variants[0], number + 1).status == "ok"
                workers[runner] = {child for child in descendants() - others if "spawn_main" in str(child.cmdline())}
    return [[opened.run(run_id) for run_id in sorted(opened.select(name)["run_id"])] for name in labels]


def pairs(store, plots):
    """Each run is predicted from the recorded run just before it. An error is the median of those predictions'."""
    errors, points = defaultdict(list), []
    row("recorded", "predicted on", "seconds", "predicted / measured", "error", "peak MB", "error", "sent MB", "error")
    for name, (workload, recorded, targets) in PAIRS.items():
        for target in targets:
            own, runs = in_turn(store, f"{name} {target}", workload, [recorded, target])
            workers, strategy, *changed = target
            keys = {key: str(value).lower() for key, value in (changed[0] if changed else {}).items()}
            found = [each.predict(each.hardware(parse_shape(workers)), strategy, keys) for each in map(Predictor, own)]
            cells, kind = [], workload["kind"]
            for figure in FIGURES:
                slack, real = LITTLE_BYTES * (figure == "network_bytes"), [run.info["figures"][figure] for run in runs]
                ratios = [
                    (getattr(each, figure) + slack) / (its + slack) for each, its in zip(found, real, strict=True)
                ]
                errors[f"{kind}: error in {figure}"].append(error := statistics.median(ratios) - 1)
                timed = figure == "seconds"
                cells += [spread(real), spread(ratios)] if timed else [f"{statistics.median(real) / 1e6:,.1f}"]
                cells.append(f"{error:+.0%}")
            times = [run.info["figures"]["seconds"] for run in runs]
            errors[f"{kind}: from a run to the next"] += [later / earlier - 1 for earlier, later in pairwise(times)]
            points.append((kind, statistics.median(times), statistics.median(each.seconds for each in found)))
            setting = ", ".join([workers, strategy, *map("=".join, keys.items())])
            row(f"{name}, {', '.join(recorded)}", setting, *cells)
    for what, values in errors.items():
        row(what, f"median {statistics.median(map(abs, values)):.1%}", f"worst {max(values, key=abs):+.0%}")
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
    (runs,) = in_turn(store, "curves", workload, [("2x2GB", "location")])
    predictor = Predictor(middle(runs))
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

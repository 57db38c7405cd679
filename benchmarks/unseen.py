"""Predictions for jobs that the simulator was not developed on: unseen.py MODE --store DIR [JOB...]

shapes  records each job on ample memory, and predicts and runs the shapes that ``advise`` names, and one more
deaths  predicts and runs plain Dask at limits around the recorded run's peak, until the first death

Runs that the store holds already are not made again.
"""

import argparse
import statistics
import warnings
from collections import defaultdict
from itertools import product
from pathlib import Path

import numpy as np
import promise
from harness import load_job, middle, row

import dask_ballast as ballast
from dask_ballast.cli.calibrate import calibrate
from dask_ballast.store.calibration import read_calibration
from dask_ballast.store.shapes import parse_shape

FOLDER = Path(__file__).parent / "unseen_jobs"
ROUNDS = 3
RECORDED = ("2x3GB(2 threads)", "dask")
OTHERS = [("1x3GB", "dask"), ("3x2GB(4 threads)", "adaptive")]
# Of what the recorded run's fullest worker held above its first sample. A job with less than the least has no cases.
SHARES, LEAST_BYTES = (0.2, 0.4, 0.6, 0.85, 1.1, 1.6), 150e6
# Plain Dask may leave its workers paused for good.
PATIENCE_SECONDS = 20


def runs_of(name, job, setting, count, label="", **options):
    """The first runs of a setting, which are made if they are missing."""
    label = " ".join([name, *setting, label]).strip()
    shape = [{"memory": worker.memory_bytes, "threads": worker.threads} for worker in parse_shape(setting[0])]
    while len(ids := store.runs.query("experiment == @label")["run_id"]) < count:
        with promise.Cluster(job, shape) as cluster:
            assert not cluster.run(setting[1], label, **options).end.startswith("wrong")
    return [store.run(run_id) for run_id in ids[:count]]


def median(runs, figure):
    return statistics.median(run.info["figures"][figure] for run in runs)


def recorded_run(name, job):
    return middle(runs_of(name, job, RECORDED, ROUNDS))


def settings_of(name, job):
    advice = recorded_run(name, job).advise()
    return {
        "advised": (advice.strategies[0].workers, advice.strategy),
        **({"tight": (advice.tight.workers, "adaptive")} if advice.tight else {}),
        "plain Dask": (advice.plain_dask.workers, "dask"),
        "other": OTHERS[sorted(FOLDER.glob("*.py")).index(FOLDER / f"{name}.py") % len(OTHERS)],
    }


def shapes(jobs, found):
    """Each round goes through all jobs, so one slow spell of the machine does not reach two runs of a measurement."""
    for count, name in product(range(1, ROUNDS + 1), jobs):
        runs_of(name, jobs[name], RECORDED, count)
    settings = {name: settings_of(name, job) for name, job in jobs.items()}
    for count, name in product(range(1, ROUNDS + 1), jobs):
        runs_of(name, jobs[name], RECORDED, count, "again")
        for setting in settings[name].values():
            runs_of(name, jobs[name], setting, count)
    for name, job in jobs.items():
        report(name, job, settings[name], found)


def report(name, job, settings, found):
    """Predicts from the recording that named the shapes, and from the one made in the same rounds as their runs."""
    first, again = (runs_of(name, job, RECORDED, ROUNDS, label) for label in ("", "again"))
    for figure in ("seconds", "peak_memory_bytes"):
        found[f"noise in {figure}"].append(median(again, figure) / median(first, figure) - 1)
    for role, (workers, strategy) in settings.items():
        its = runs_of(name, job, (workers, strategy), ROUNDS)
        seconds, peak = median(its, "seconds"), median(its, "peak_memory_bytes")
        lost = sum(run.status != "ok" or run.info["figures"]["worker_deaths"] > 0 for run in its)
        errors = []
        for source, runs in {"first": first, "interleaved": again}.items():
            predicted = middle(runs).predict(workers, threads=parse_shape(workers)[0].threads, strategy=strategy)
            # Each run is on a fresh cluster, and imports as the recorded one did.
            error = (predicted.seconds + predicted.one_time_seconds) / seconds - 1
            errors.append((f"{error:+.0%}", f"{predicted.peak_memory_bytes / peak - 1:+.0%}"))
            found[f"error in seconds, {source}"].append(error)
            found[f"error in peak_memory_bytes, {source}"].append(predicted.peak_memory_bytes / peak - 1)
            found[f"{role}: no death, and within 20%, {source}"].append(not lost and abs(error) <= 0.2)
            inside = predicted.seconds_low <= seconds - predicted.one_time_seconds <= predicted.seconds_high
            found[f"inside the range, {source}"].append(inside)
        times, peaks = zip(*errors, strict=True)
        row(f"`{name}`", role, f"{workers}, {strategy}", lost, f"{seconds:.1f}", *times, f"{peak / 1e6:,.0f}", *peaks)


def deaths(jobs, found):
    for name, job in jobs.items():
        limits(name, job, found)


def limits(name, job, found):
    recorded = recorded_run(name, job)
    first = recorded.samples["rss_bytes"].iloc[0]
    above = recorded.info["figures"]["peak_worker_bytes"] - first
    for share in SHARES if above >= LEAST_BYTES else ():
        workers = f"2x{(first + share * above) / 0.95 / 1e6:.0f}MB(2 threads)"
        foreseen = bool(recorded.predict(workers, strategy="dask").worker_deaths)
        (run,) = runs_of(name, job, (workers, "dask"), 1, seconds=PATIENCE_SECONDS, until_death=True)
        died = bool(run.info["figures"]["worker_deaths"])
        row(f"`{name}`", workers, run.status, died, foreseen)
        found["a death, foreseen" if died else "no death, foreseen"].append(died == foreseen)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("mode", choices=["shapes", "deaths"])
    parser.add_argument("jobs", nargs="*")
    parser.add_argument("--store", type=Path, required=True)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Ballast: ")
    promise.options.store, promise.options.warmed_bytes = options.store.resolve(), 4_000_000_000
    if not read_calibration(options.store).get("costs"):
        calibrate(["--store", str(options.store)], standalone_mode=False)
    store, figures = ballast.open_store(promise.options.store), defaultdict(list)
    names = options.jobs or sorted(path.stem for path in FOLDER.glob("*.py"))
    globals()[options.mode]({name: load_job(name, FOLDER) for name in names}, figures)
    for what, values in figures.items():
        is_error = what.startswith(("error", "noise"))
        row(what, f"{np.median(np.abs(values)):.1%}" if is_error else f"{sum(values)} of {len(values)}")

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
from harness import load_job, row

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
    return sorted(runs_of(name, job, RECORDED, ROUNDS), key=lambda run: run.info["figures"]["seconds"])[ROUNDS // 2]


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


def at_recorded_speed(run, recorded):
    """The run's time, had its tasks taken the recorded CPU time. A job that mostly waits is left as it is."""
    own, theirs = (each.tasks["cpu_seconds"].sum() for each in (run, recorded))
    return run.info["figures"]["seconds"] * (theirs / own if theirs > recorded.info["figures"]["seconds"] / 2 else 1)


def report(name, job, settings, found):
    recorded, again = recorded_run(name, job), runs_of(name, job, RECORDED, ROUNDS, "again")
    for figure in ("seconds", "peak_memory_bytes"):
        found[f"noise in {figure}"].append(
            median(again, figure) / median(runs_of(name, job, RECORDED, ROUNDS), figure) - 1
        )
    for role, (workers, strategy) in settings.items():
        predicted = recorded.predict(workers, threads=parse_shape(workers)[0].threads, strategy=strategy)
        its = runs_of(name, job, (workers, strategy), ROUNDS)
        seconds, peak = median(its, "seconds"), median(its, "peak_memory_bytes")
        # Each run is on a fresh cluster, and imports as the recorded one did.
        expected = predicted.seconds + predicted.one_time_seconds
        errors = (expected / seconds - 1, predicted.peak_memory_bytes / peak - 1)
        steady = statistics.median(at_recorded_speed(run, recorded) for run in its)
        lost = sum(run.status != "ok" or run.info["figures"]["worker_deaths"] > 0 for run in its)
        row(
            f"`{name}`",
            role,
            f"{workers}, {strategy}",
            lost,
            f"{seconds:.1f}",
            f"{errors[0]:+.0%}",
            f"{peak / 1e6:,.0f}",
            f"{errors[1]:+.0%}",
        )
        found["error in seconds"].append(errors[0])
        found["error in seconds, at the recorded run's speed"].append(expected / steady - 1)
        found["error in peak_memory_bytes"].append(errors[1])
        found[f"{role}: no death, and within 20%"].append(not lost and abs(errors[0]) <= 0.2)
        found["inside the range"].append(
            predicted.seconds_low <= seconds - predicted.one_time_seconds <= predicted.seconds_high
        )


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

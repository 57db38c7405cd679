"""Predictions for jobs that the simulator was not developed on: unseen.py --store DIR [JOB...]

Each job is recorded on its own shape and on others, unless the store has those runs. Every shape that the store has for
a job is then predicted from the run on its own, so those of ``promise.py least --store DIR`` count too.
"""

import argparse
import statistics
from collections import defaultdict
from pathlib import Path

import numpy as np
import promise
from dask.utils import parse_bytes
from harness import load_job, row

import dask_ballast as ballast
from dask_ballast.cli.calibrate import calibrate
from dask_ballast.prediction.advise import Adviser
from dask_ballast.prediction.predict import Predictor
from dask_ballast.prediction.simulator.costs import read_calibration
from dask_ballast.store.schema import WorkerShape
from dask_ballast.store.shapes import parse_shape
from dask_ballast.store.units import describe_shape


def settings(job):
    own = job.get("SHAPE", {"memory": "1500MB", "threads": 2, "count": 2})
    ample = 3 * parse_bytes(own["memory"])
    others = [(own | {"memory": ample}, "dask"), (own | {"memory": ample, "threads": 1, "count": 1}, "dask")]
    others.append((own | {"threads": 2, "count": 3}, "adaptive"))
    return [(parse_shape([shape]), strategy) for shape, strategy in [(own, "adaptive"), *others]]


def by_setting(store, name):
    found, runs = defaultdict(list), store.runs
    for run in map(store.run, runs.loc[runs["experiment"] == name, "run_id"]):
        workers = run.workers.drop_duplicates("worker")[["memory_limit_bytes", "threads"]].astype(int)
        found[tuple(WorkerShape(*each) for each in workers.to_numpy().tolist()), run.info["strategy"]].append(run)
    return found


def finishes(run):
    return run.status == "ok" and not run.info["figures"]["worker_deaths"]


def workers_of(shape):
    return [{"memory": worker.memory_bytes, "threads": worker.threads} for worker in shape]


def judge(store, name, errors, advise, roomy):
    job = load_job(name)
    for shape, strategy in settings(job):
        if (shape, strategy) not in by_setting(store, name):
            promise.once(job, workers_of(shape), strategy)
    runs, own = by_setting(store, name), settings(job)[1 if roomy else 0]
    predictor = Predictor(runs[own][0])
    for (shape, strategy), its in runs.items():
        if its[0].tasks.empty:  # given one thread, joblib works in the client
            continue
        found = predictor.predict(predictor.hardware(shape), strategy)
        finished, cells = all(map(finishes, its)), ["", "", "", ""]
        foreseen = not (found.failure or found.worker_deaths)
        errors["called"].append(foreseen == finished)
        if finished and foreseen and (shape, strategy) != own:
            seconds, peak = (
                statistics.median(run.info["figures"][figure] for run in its)
                for figure in ("seconds", "peak_memory_bytes")
            )
            # Each of these runs is on a fresh cluster, and imports as the recorded one did.
            warm = seconds - found.one_time_seconds
            errors["time"].append((found.seconds + found.one_time_seconds) / seconds - 1)
            errors["memory"].append(found.peak_memory_bytes / peak - 1)
            errors["inside"].append(found.seconds_low <= warm <= found.seconds_high)
            cells = [
                f"{seconds:.1f}",
                f"{errors['time'][-1]:+.0%}",
                f"{peak / 1e6:,.0f}",
                f"{errors['memory'][-1]:+.0%}",
            ]
        words = ["yes" if each else "no" for each in (finished, foreseen)]
        row(f"`{name}`", describe_shape(shape), strategy, len(its), *words, *cells)
    if advise:
        _, (best, *_) = Adviser(predictor, None, None, {}).smallest()
        end = promise.once(job, workers_of(parse_shape(best.workers)), best.strategy)
        error = (best.seconds + best.one_time_seconds) / end.seconds - 1
        row(f"`{name}`", "advised", best.workers, best.strategy, f"{end.end}, {end.deaths} deaths", f"{error:+.0%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("jobs", nargs="+")
    parser.add_argument("--store", type=Path, required=True)
    parser.add_argument("--advise", action="store_true", help="run the advised shape too")
    parser.add_argument("--roomy", action="store_true", help="predict from the run with three times the memory")
    options = parser.parse_args()
    promise.options.store = options.store.resolve()
    if not read_calibration(options.store).get("costs"):
        calibrate(["--store", str(options.store)], standalone_mode=False)
    errors = defaultdict(list)
    row("job", "shape", "strategy", "runs", "finishes", "predicted", "seconds", "error", "peak MB", "error")
    for name in options.jobs:
        judge(ballast.open_store(options.store), name, errors, options.advise, options.roomy)
    times = np.abs(errors["time"])
    row("median error in time", f"{np.median(times):.1%}", f"{(times <= 0.2).sum()} of {len(times)} within 20%")
    row(
        "measured over predicted time, a twentieth from each end",
        (1 / (1 + np.quantile(errors["time"], [0.95, 0.05]))).round(2),
    )
    row("median error in peak memory", f"{np.median(np.abs(errors['memory'])):.1%}")
    for name in ("called", "inside"):
        row(name, f"{sum(errors[name])} of {len(errors[name])}")

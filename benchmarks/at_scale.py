"""From runs at 1, 2 and 4% of a job's size, the whole job's time and least memory: at_scale.py [JOB...]

The least memory is the limit at which every task fits. It is within 15% if the whole job does not overflow with the
predicted least over 0.85, and does with it over 1.15.
"""

import argparse
import inspect
import tempfile
from contextlib import closing
from pathlib import Path

import sized_jobs
from harness import row

import dask_ballast as ballast
from dask_ballast.cli.calibrate import calibrate
from dask_ballast.experiments.definition.files import build_experiment
from dask_ballast.experiments.runner import Runner
from dask_ballast.prediction.advise import Adviser
from dask_ballast.prediction.scale import AtScale
from dask_ballast.store.calibration import read_calibration

SHAPE = "2x3GB"


def runs(store, job, name, sizes, workers=SHAPE):
    workload = {"kind": "python", "job": f"sized_jobs.py:{job}"}
    document = {"strategy": "adaptive", "timeout": "60s", "cluster": {"workers": workers}, "sweep": {"size": sizes}}
    experiment = build_experiment(document | {"workload": workload}, Path(__file__).parent, name)
    with closing(Runner(experiment, store)) as runner:
        return [runner.run(variant, 1) for variant in experiment.variants]


def ending(run):
    return f"{(run.info['figures']['overflow_bytes'] or 0) / 1e6:.0f}" if run.status == "ok" else run.status


def judge(store, job):
    runs(store, job, job, [1, 2, 4])
    try:
        predictor = AtScale(ballast.open_store(store), job, 25)
    except ballast.BallastError as error:
        return row(f"`{job}`", error)
    found = predictor.predict(predictor.hardware(predictor.shape), "adaptive")
    least = Adviser(predictor, None, None, {}).fitting_bytes
    seconds = runs(store, job, "whole", [100])[0].info["figures"]["seconds"]
    ends = [ending(runs(store, job, "whole", [100], f"2x{max(10**8, int(least / by))}")[0]) for by in (0.85, 1.15)]
    error = (found.seconds + found.one_time_seconds) / seconds - 1
    return row(f"`{job}`", f"{seconds:.1f}", f"{error:+.0%}", f"{least / 1e6:.0f}", *ends)


if __name__ == "__main__":
    row("job", "seconds", "error", "predicted least (MB)", "overflow with 18% more (MB)", "with 13% less (MB)")
    every = [name for name, value in vars(sized_jobs).items() if inspect.isfunction(value) and name[0] != "_"]
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("jobs", nargs="*", default=every)
    parser.add_argument("--store", type=Path, help="keep the runs in this folder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.store or Path(scratch)
        if not read_calibration(folder).get("costs"):
            calibrate(["--store", str(folder)], standalone_mode=False)
        for name in options.jobs:
            judge(folder, name)

"""Interleaves contenders, and prints ratios with their spread."""

import os
import random
import runpy
import statistics
import sys
import time
from pathlib import Path

DATA = Path(os.environ.get("BALLAST_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
JOBS = Path(os.environ.get("BALLAST_JOBS", Path(__file__).parent / "jobs")).resolve()


def need(path):
    if not path.exists():
        sys.exit(f"skipped: {path} is missing; set BALLAST_TEST_DATA to the folder of public data")
    return path


def load_job(name, folder=JOBS):
    """The names that a job's file defines. Its inputs are made here, outside any timer."""
    path = Path(folder) / f"{name}.py"
    if not path.exists():
        sys.exit(f"{path} is missing; BALLAST_JOBS names the folder of jobs")
    job = runpy.run_path(str(path), run_name="job")
    if "prepare" in job:
        job["prepare"]()
    return job


def interleave(contenders, rounds):
    """Each contender's results, a round at a time. The order is shuffled, so that none always follows another."""
    names, order = list(contenders), random.Random(0)
    results = {name: [] for name in names}
    for _ in range(rounds):
        for name in order.sample(names, len(names)):
            results[name].append(contenders[name]())
    return results


def middle(runs):
    """The run of median time."""
    return sorted(runs, key=lambda run: run.info["figures"]["seconds"])[len(runs) // 2]


def spread(values, digits=2):
    """The median, then the least and the greatest."""
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f}-{max(values):.{digits}f})"


def interval(values):
    """The median, and the order statistics between which the true one lies 95 times in 100."""
    ordered = sorted(values)
    at = max(0, int(len(ordered) / 2 - 0.98 * len(ordered) ** 0.5))
    return f"{statistics.median(ordered):.3f} ({ordered[at]:.3f}-{ordered[-1 - at]:.3f})"


def ratios(values, peer):
    """Round by round."""
    return [value / other for value, other in zip(values, peer, strict=True)]


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def timed(function):
    """A contender that times ``function``, and keeps its last answer."""

    def once():
        began = time.perf_counter()
        once.answer = function()
        return time.perf_counter() - began

    return once

"""No task kills its worker: promise.py MODE [JOB...]

own     each job on its own shape under adaptive; --busy adds a spinning process for each core
least   the time with 4 threads at a small limit, to that of Dask with 1 thread at the least limit that it needs
tight   the time on 2 x 500 MB to that with ample memory; --evict keeps overflowed pages out of the page cache
ample   the time with ample memory, to Dask's
"""

import argparse
import gc
import logging
import os
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from collections import Counter
from concurrent.futures import Future
from contextlib import ExitStack, chdir, suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import numpy as np
from distributed import Client
from harness import JOBS, interleave, load_job, ratios, row, spread

import dask_ballast as ballast
from dask_ballast.workloads.upkeep import import_all, trim

UNEQUAL = [{"memory": "500MB", "count": 2}, {"memory": "3GB", "count": 2}]
options = argparse.Namespace(store=None, log=logging.CRITICAL, warmed_bytes=2_500_000_000)
HANG_SECONDS = 240
MOST_MB = 5000
# The least limit at which each task fits in memory, and the least at which Dask with one thread finishes.
LEAST_MB = {
    "big_chunks": (841, 841),
    "climate_anomaly": (707, 1189),
    "slow_leak": (250, 1414),
    "fat_partition": (1189, 1189),
    "joined_slice": (1682, 1682),
    "rolling_mean": (841, 1000),
    "ten_key_join": (841, 1682),
}


class Outcome(NamedTuple):
    end: str
    seconds: float
    deaths: int
    overflow_bytes: int


class Unanswered(Exception):
    """So that the run is stored as failed."""


class Cluster(ExitStack):
    def __init__(self, job, shape):
        super().__init__()
        # A job may write files, and refuse to overwrite those of its last run.
        self.enter_context(chdir(self.enter_context(tempfile.TemporaryDirectory())))
        self.job, self.store = job, options.store or self.enter_context(tempfile.TemporaryDirectory())
        self.client = self.enter_context(
            Client(self.enter_context(ballast.local_cluster(shape, silence_logs=options.log)))
        )
        self.warm()

    def warm(self):
        self.client.run(import_all, [value.__name__ for value in self.job.values() if isinstance(value, ModuleType)])

    def run(self, strategy, name=None, seconds=HANG_SECONDS, until_death=False):
        answer = Future()

        def work():
            try:
                answer.set_result((self.job["job"](self.client), time.monotonic()))
            except Exception as error:
                answer.set_result((error, time.monotonic()))

        name, workers = name or Path(self.job["__file__"]).stem, self.client.cluster.scheduler.workers
        first = set(workers)
        gc.collect()
        np.ones(options.warmed_bytes, np.uint8)  # see docs/benchmarks.md
        with suppress(Unanswered), ballast.record(self.client, strategy, store=self.store, name=name) as run:
            began = time.monotonic()
            (thread := threading.Thread(target=work, daemon=True)).start()
            while thread.is_alive() and time.monotonic() < began + seconds:
                thread.join(0.2)
                if until_death and first - set(workers):
                    break
            if not answer.done() or isinstance(answer.result()[0], Exception):
                raise Unanswered
        value, ended = answer.result() if answer.done() else (None, time.monotonic())
        if not answer.done():
            end = "hung"
        elif isinstance(value, Exception):
            end = type(value).__name__
        else:
            # A job that states no answer must repeat its first one.
            end = "right" if value == self.job.setdefault("EXPECTED", value) else f"wrong: {value}"
        if options.log < logging.CRITICAL:
            print(
                repr(value), run.events["kind"].value_counts().to_dict(), run.info["figures"]["spilled_bytes"] // 10**6
            )
        figures = run.info["figures"]
        return Outcome(end, ended - began, figures["worker_deaths"], figures["overflow_bytes"] or 0)


def once(job, shape, strategy):
    with Cluster(job, shape) as cluster:
        return cluster.run(strategy)


def pair(megabytes, threads):
    return [{"memory": f"{megabytes}MB", "threads": threads, "count": 2}]


def own(name, job):
    shape = (
        pair(options.megabytes, options.threads) if options.megabytes else [job["SHAPE"]] if "SHAPE" in job else UNEQUAL
    )
    runs = [once(job, shape, options.strategy) for _ in range(options.rounds)]
    right = ", ".join(f"{count} {end}" for end, count in Counter(run.end for run in runs).items())
    counts = [sum(run.deaths for run in runs), max(run.overflow_bytes for run in runs) // 10**6]
    row(name, right, spread([run.seconds for run in runs], 1), *counts)


def tight(name, job):
    shapes = {"ample": MOST_MB, "tight": options.megabytes or 500}

    def timed(megabytes):
        with Cluster(job, pair(megabytes, 4)) as cluster:
            if options.evict and megabytes != MOST_MB:
                cluster.client.run(keep_evicting)
            run = cluster.run("adaptive")
        assert (run.end, run.deaths) == ("right", 0), (megabytes, run)
        overflowed.append(run.overflow_bytes // 10**6)
        return run.seconds

    overflowed = []
    seconds = interleave({label: partial(timed, megabytes) for label, megabytes in shapes.items()}, options.rounds)
    to_ample = ratios(seconds["tight"], seconds["ample"])
    row(name, spread(seconds["ample"], 1), spread(to_ample), max(overflowed))
    return statistics.median(to_ample)


def keep_evicting():
    """On a worker: writes its overflowed pages to the disk and drops them from the cache, as a control group would."""

    def evict():
        while True:
            time.sleep(0.05)
            for link in Path("/proc/self/fd").iterdir():
                with suppress(OSError):
                    if re.search(r"/(#\d+|overflow) \(deleted\)$", str(link.readlink())):
                        with link.open("rb") as file:
                            os.fdatasync(file.fileno())
                            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    threading.Thread(target=evict, daemon=True).start()


def least(name, job):
    def timed(strategy, megabytes, threads):
        run = once(job, pair(megabytes, threads), strategy)
        assert run.end == "right", (strategy, run)
        return run.seconds

    ours, theirs = LEAST_MB[name]
    contenders = {"adaptive": partial(timed, "adaptive", ours, 4), "dask": partial(timed, "dask", theirs, 1)}
    seconds = interleave(contenders, options.rounds)
    row(name, ours, theirs, spread(seconds["dask"], 1), spread(to_dask := ratios(seconds["adaptive"], seconds["dask"])))
    return statistics.median(to_dask)


def ample(name, job):
    with Cluster(job, pair(MOST_MB, 4)) as cluster:

        def timed(strategy):
            run = cluster.run(strategy)
            assert run.end == "right", (strategy, run)
            while any(cluster.client.has_what().values()):
                time.sleep(0.05)
            # What a job leaks would count against the next run.
            if max(cluster.client.run(trim).values()) > MOST_MB * 10**6 / 8:
                cluster.client.restart()
                cluster.warm()
            return run.seconds

        timed("dask")
        seconds = interleave({strategy: partial(timed, strategy) for strategy in ("dask", "adaptive")}, options.rounds)
    row(name, spread(seconds["dask"], 1), spread(to_dask := ratios(seconds["adaptive"], seconds["dask"])))
    return statistics.median(to_dask)


HEADS = {
    own: ("job", "ends", "seconds", "deaths", "most MB overflowed"),
    least: ("job", "adaptive MB", "Dask MB", "Dask seconds", "adaptive to Dask"),
    tight: ("job", "ample seconds", "tight to ample", "most MB overflowed"),
    ample: ("job", "Dask seconds", "adaptive to Dask"),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("mode", choices=[mode.__name__ for mode in HEADS])
    parser.add_argument("jobs", nargs="*")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--evict", action="store_true")
    parser.add_argument("--busy", action="store_true")
    parser.add_argument("--strategy", default="adaptive")
    parser.add_argument("--megabytes", type=int, help="in place of the job's own shape")
    parser.add_argument("--threads", type=int, default=4)
    parser.add_argument("--store", type=os.path.abspath, help="keep the runs in this folder")
    parser.add_argument("--verbose", dest="log", action="store_const", const=logging.ERROR, default=logging.CRITICAL)
    parser.set_defaults(warmed_bytes=options.warmed_bytes)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Ballast: ")
    mode = globals()[options.mode]
    with ExitStack() as spinners:
        for _ in range(os.cpu_count() * options.busy):
            spin = f"import os\nwhile os.getppid() == {os.getpid()}: pass"
            spinners.callback(spinners.enter_context(subprocess.Popen([sys.executable, "-c", spin])).kill)
        row(*HEADS[mode])
        names = options.jobs or sorted(path.stem for path in JOBS.glob("[a-z]*.py"))
        figures = [mode(name, load_job(name)) for name in names]
    if all(figures):
        print(f"geometric mean: {statistics.geometric_mean(figures):.2f}")

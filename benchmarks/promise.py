"""No task kills its worker: promise.py MODE [JOB...]

own     each job on its own shape under adaptive; --busy adds a spinning process for each core
least   the least limit of 2 workers of 4 threads at which every run ends rightly without a death, and the times there
tight   the time on 2 x 500 MB to that with ample memory; --evict keeps overflowed pages out of the page cache
ample   the time with ample memory, to Dask's
"""

import argparse
import logging
import math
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
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from distributed import Client
from distributed.core import Status
from harness import JOBS, interleave, load_job, ratios, row, spread

import dask_ballast as ballast
from dask_ballast.workloads.upkeep import import_all, trim

UNEQUAL = [{"memory": "500MB", "count": 2}, {"memory": "3GB", "count": 2}]
options = argparse.Namespace(store=None, log=logging.CRITICAL)
HANG_SECONDS, PAUSED_SECONDS = 120, 4
# Limits are tried upwards from this, four to a doubling.
LEAST_MB, MOST_MB, STEP = 250, 5000, 2**0.25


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
        self.job, self.store = job, options.store or self.enter_context(tempfile.TemporaryDirectory())
        self.client = self.enter_context(
            Client(self.enter_context(ballast.local_cluster(shape, silence_logs=options.log)))
        )
        self.warm()

    def warm(self):
        self.client.run(import_all, [value.__name__ for value in self.job.values() if isinstance(value, ModuleType)])

    def run(self, strategy, patient=True):
        """If not ``patient``, the first death or standstill ends it."""
        scheduler, answer = self.client.cluster.scheduler, Future()
        first = set(scheduler.workers)

        def work():
            try:
                answer.set_result((self.job["job"](self.client), time.monotonic()))
            except Exception as error:
                answer.set_result((error, time.monotonic()))

        name = Path(self.job["__file__"]).stem
        with suppress(Unanswered), ballast.record(self.client, strategy, store=self.store, name=name) as run:
            began = moving = time.monotonic()
            (thread := threading.Thread(target=work, daemon=True)).start()
            while thread.is_alive() and (now := time.monotonic()) < began + HANG_SECONDS:
                thread.join(0.2)
                workers = list(scheduler.workers.values())
                moving = moving if any(w.status == Status.paused and not w.executing for w in workers) else now
                lost = first != {worker.address for worker in workers}
                if not patient and strategy == "dask" and (lost or now > moving + PAUSED_SECONDS):
                    break
            if not answer.done() or isinstance(answer.result()[0], Exception):
                raise Unanswered
        value, ended = answer.result() if answer.done() else (None, time.monotonic())
        expected = self.job["EXPECTED"]
        if not answer.done():
            end = "hung"
        elif isinstance(value, Exception):
            end = type(value).__name__
        else:
            end = "right" if value == expected else f"wrong: {value}"
        if options.log < logging.CRITICAL:
            print(
                repr(value), run.events["kind"].value_counts().to_dict(), run.info["figures"]["spilled_bytes"] // 10**6
            )
        figures = run.info["figures"]
        return Outcome(end, ended - began, figures["worker_deaths"], figures["overflow_bytes"] or 0)


def once(job, shape, strategy, patient=True):
    with Cluster(job, shape) as cluster:
        return cluster.run(strategy, patient)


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


class Search:
    """Upwards, until enough runs in a row end with an answer and without a death."""

    def __init__(self, job, strategy, threads, step):
        self.job, self.strategy, self.threads, self.step = job, strategy, threads, step
        self.seconds, self.deaths = [], 0

    @property
    def megabytes(self):
        return round(LEAST_MB * STEP**self.step)

    def until(self, count):
        while len(self.seconds) < count and self.megabytes <= MOST_MB:
            run = once(self.job, pair(self.megabytes, self.threads), self.strategy, patient=False)
            print(self.strategy, self.threads, self.megabytes, run, file=sys.stderr)
            self.deaths += run.deaths
            self.seconds.append(run.seconds)
            if run.end != "right" or run.deaths:
                self.step, self.seconds = self.step + 1, []
        return self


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
    ours = Search(job, "adaptive", 4, options.first_step).until(1)
    # Dask's searches start just below, so that it is seen if it needs less.
    single = Search(job, "dask", 1, max(0, ours.step - 1)).until(1)
    four = Search(job, "dask", 4, single.step).until(1)
    for count in range(2, options.rounds + 1):
        for search in (single, ours, four):
            search.until(count)
    sizes = [search.megabytes if search.seconds else f"over {MOST_MB}" for search in (ours, single, four)]
    to_single = spread(ratios(ours.seconds, single.seconds)) if ours.seconds and single.seconds else ""
    share = ours.megabytes / min(four.megabytes, MOST_MB)
    row(name, *sizes, f"{share:.2f}", spread(ours.seconds or [math.nan], 1), to_single, ours.deaths)
    return share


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
    least: ("job", "adaptive MB", "Dask, 1 thread", "Dask", "to Dask", "seconds", "to 1 thread's", "deaths on the way"),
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
    parser.add_argument("--first-step", type=int, default=0, help=f"of the search; step 0 is {LEAST_MB} MB")
    parser.add_argument("--threads", type=int, default=4)
    parser.add_argument("--store", help="keep the runs in this folder")
    parser.add_argument("--verbose", dest="log", action="store_const", const=logging.ERROR, default=logging.CRITICAL)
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

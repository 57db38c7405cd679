"""Adaptive placement against Dask and hand-tuning: adaptive.py SUITE... [--rounds N] [--only JOB]

Suites: tight, varied, easy (2 x 500 MB + 2 x 3 GB), and equal (4 x 3 GB). BALLAST_JOBS names another folder of jobs.
"""

import argparse
import logging
import statistics
import tempfile
import time
from functools import partial
from types import ModuleType

import dask
import numpy as np
from distributed import Client, KilledWorker
from harness import interleave, load_job, ratios, row, spread

import dask_ballast as ballast
from dask_ballast.workloads.upkeep import import_all, trim

TIGHT = ["persisted_array", "wide_shuffle", "hidden_peaks", "long_peaks"]
EASY = ["many_small", "streaming_sum", "cold_stages"]
VARIED = ["arrow_tables", "crowded_threads", "tall_rechunk", "uneven_parts", "wide_joins"]
SUITES = {"tight": TIGHT, "varied": VARIED, "easy": EASY, "equal": TIGHT + EASY}
LARGE = ["w2", "w3"]


class Bench:
    """One job on one shape. The cluster is replaced after any run that hurt it."""

    def __init__(self, name, equal, store):
        self.job = load_job(name)
        small, large = self.job.get("THREADS", (1, 1))
        self.shape = [
            {"memory": "3GB" if equal else "500MB", "threads": small, "count": 2},
            {"memory": "3GB", "threads": large, "count": 2},
        ]
        self.store = store
        self.client = None

    def start(self):
        self.client = client = Client(ballast.local_cluster(self.shape, silence_logs=logging.CRITICAL))
        client.run(import_all, [value.__name__ for value in self.job.values() if isinstance(value, ModuleType)])
        slots = self.job.get("SLOTS", 1)

        async def offer(dask_worker):
            if dask_worker.name in LARGE:
                await dask_worker.set_resources(BIG=slots)

        client.run(offer)

    def close(self):
        if self.client:
            cluster = self.client.cluster
            self.client.close()
            cluster.close()
            self.client = None

    def tuned(self, client):
        if "tuned" in self.job:
            return self.job["tuned"](client)
        with dask.annotate(workers=LARGE):
            return self.job["job"](client)

    def run(self, strategy="dask", tuned=False, profile=None):
        if not self.client:
            self.start()
        client = self.client
        # A virtual machine gives idle pages back to its host, and the first run to need them again would pay.
        np.ones(2_500_000_000, np.uint8)
        try:
            with ballast.record(client, strategy, store=self.store, profile=profile) as run:
                assert (self.tuned if tuned else self.job["job"])(client) == self.job["EXPECTED"]
        except (KilledWorker, MemoryError):
            pass
        figures = run.info["figures"] | {"finished": run.status == "ok", "run": run.run_id}
        if figures["worker_deaths"] or not figures["finished"]:
            self.close()
        else:
            while any(client.has_what().values()):
                time.sleep(0.05)
            client.run(trim)
        return figures


def compare(name, suite, rounds, store, with_dask):
    bench = Bench(name, suite == "equal", store)
    contenders = {"Dask": bench.run, "adaptive": partial(bench.run, "adaptive")}
    if suite in ("tight", "varied"):
        contenders["hand-tuned"] = partial(bench.run, tuned=True)
    if name == "cold_stages" and suite == "easy":
        contenders["with a profile"] = partial(bench.run, "adaptive", profile=bench.run()["run"])
    if not with_dask:
        del contenders["Dask"]
    results = interleave(contenders, rounds)
    bench.close()
    seconds = {who: [run["seconds"] for run in runs] for who, runs in results.items()}
    finished = [run["finished"] for run in results.get("Dask", ())]
    for who, runs in results.items():
        ours = who in ("adaptive", "with a profile")
        to_dask = [
            ratio
            for ratio, ok in zip(ratios(seconds[who], seconds.get("Dask", seconds[who])), finished, strict=False)
            if ok
        ]
        row(
            name,
            who,
            f"{sum(run['finished'] for run in runs)}/{rounds}",
            spread([run["seconds"] for run in runs if run["finished"]] or [float("nan")], 1),
            spread(to_dask) if ours and to_dask else "",
            spread(ratios(seconds[who], seconds["hand-tuned"])) if ours and "hand-tuned" in seconds else "",
            sum(run["worker_deaths"] for run in runs),
            f"{statistics.median(run['spilled_bytes'] for run in runs) / 1e6:.0f}",
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("suites", nargs="+", choices=list(SUITES))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="*")
    parser.add_argument("--without-dask", action="store_true", help="which takes longest on the tight jobs")
    parser.add_argument("--store", help="keep the runs in this folder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for suite in options.suites:
            row(
                suite,
                "placed by",
                "finished",
                "seconds",
                "time to Dask's",
                "to hand-tuned",
                "deaths",
                "spilled MB",
            )
            for name in SUITES[suite]:
                if not options.only or name in options.only:
                    compare(name, suite, options.rounds, options.store or scratch, not options.without_dask)

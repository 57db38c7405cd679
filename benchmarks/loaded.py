"""A built-in workload, loaded once on two workers and then timed again and again."""

import logging
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from distributed import Client

import dask_ballast as ballast
from dask_ballast.clusters.steps import StepLog
from dask_ballast.experiments.definition.files import build_experiment

SHAPE = "2x8GB"


@contextmanager
def engine(**keys):
    """Yields a contender that runs the workload under `location`, recorded and checked as the runner does it."""
    document = {"cluster": {"workers": SHAPE}, "workload": keys}
    workload = build_experiment(document, Path.cwd(), "benchmark").variants[0].workload
    with (
        ballast.local_cluster(SHAPE, silence_logs=logging.ERROR) as cluster,
        Client(cluster) as client,
        tempfile.TemporaryDirectory() as store,
    ):

        def load():
            once.loaded = None
            while cluster.scheduler.tasks:
                time.sleep(0.05)
            with ballast.record(client, "location", store=store) as once.loading:
                once.loaded = workload.load(client)
            once.held_bytes = sum(worker.nbytes for worker in cluster.scheduler.workers.values())
            return once.loaded

        def once():
            with ballast.record(client, "location", store=store) as once.run:
                answer = workload.run(client, once.loaded, StepLog(time.time).step)
            once.answer = workload.collect(client, answer)
            once.peak_bytes = once.run.info["figures"]["peak_memory_bytes"]
            assert workload.verify(once.answer) is None
            return once.run.info["figures"]["seconds"]

        once.load = load
        load()
        yield once

"""The strategies that finish the thesis' first scenario, in turn on one cluster that is loaded once."""

import logging
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from distributed import Client
from harness import interleave, ratios, row, spread

import dask_ballast as ballast
from dask_ballast.clusters.steps import StepLog
from dask_ballast.experiments.definition.files import read_experiment
from dask_ballast.workloads.upkeep import trim

FILE = Path(__file__).parents[1] / "examples" / "thesis-scenario-1.toml"
STRATEGIES = ("max-memory", "available-memory", "adaptive")

if __name__ == "__main__":
    variants = {variant.swept["model"]: variant for variant in read_experiment(FILE).variants}
    shape = [worker.memory_bytes for worker in variants["pregel"].shape]
    with (
        ballast.local_cluster(shape, silence_logs=logging.ERROR) as cluster,
        Client(cluster) as client,
        tempfile.TemporaryDirectory() as store,
    ):

        def once(workload, strategy):
            client.run(trim)
            np.ones(3_000_000_000, np.uint8)  # as in adaptive.py
            with ballast.record(client, strategy, store=store) as run:
                answer = workload.run(client, loaded, StepLog(time.time).step)
            assert workload.verify(workload.collect(client, answer)) is None
            assert not run.info["figures"]["worker_deaths"]
            return run.info["figures"]["seconds"]

        with ballast.record(client, "location", store=store):
            loaded = variants["pregel"].workload.load(client)
        row("model", "strategy", "seconds", "adaptive's time to it")
        for model in ("fork-join", "pregel"):
            seconds = interleave({name: partial(once, variants[model].workload, name) for name in STRATEGIES}, 4)
            for name, values in seconds.items():
                row(model, name, spread(values), spread(ratios(seconds["adaptive"], values)))

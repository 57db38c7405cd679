"""What a superstep costs when it has next to nothing to do, on 2 and on 8 workers, recorded."""

import logging
import tempfile
import time
from functools import partial
from pathlib import Path

from distributed import Client
from harness import interleave, row, spread

import dask_ballast as ballast
from dask_ballast.clusters.steps import StepLog
from dask_ballast.experiments.definition.files import build_experiment
from dask_ballast.workloads.supersteps.exchange import WorkerGroup
from dask_ballast.workloads.supersteps.submitting import Superstep, memory_limits

STEPS, ROUNDS = 50, 3


def barriers(link):
    for _ in range(STEPS):
        link.broadcast(link.gather(None))
        link.end_step()
    return STEPS


def all_pairs(link):
    for _ in range(STEPS):
        link.swap([None] * link.size)
        link.end_step()
    return STEPS


def through_scheduler(client, names):
    for _ in range(10):
        step = Superstep(client)
        client.gather(step.submit([step.add("nothing", name, int) for name in names]))
    return 10


def milliseconds(steps):
    began = time.perf_counter()
    count = steps()
    return (time.perf_counter() - began) / count * 1000


def measure(client, folder):
    (folder / "path.txt").write_text("".join(f"{at} {at + 1}\n" for at in range(STEPS - 1)))
    keys = {"kind": "graph", "graph": "path.txt", "algorithm": "bfs", "sources": [0], "model": "dpm"}
    bfs = build_experiment({"cluster": {"workers": "1GB"}, "workload": keys}, folder, "path").variants[0].workload
    names = list(memory_limits(client))
    group, loaded = WorkerGroup(client, names, [()] * len(names)), bfs.load(client)
    contenders = {
        "a barrier": lambda: group.run("empty", barriers)[0],
        "a message between every pair": lambda: group.run("empty", all_pairs)[0],
        "a hop of BFS along a path": lambda: bfs.run(client, loaded, StepLog(time.time).step) and STEPS,
        "a task on each worker": partial(through_scheduler, client, names),
    }
    return interleave({name: partial(milliseconds, steps) for name, steps in contenders.items()}, ROUNDS)


if __name__ == "__main__":
    found = []
    for workers in (2, 8):
        with (
            ballast.local_cluster(f"{workers}x500MB", silence_logs=logging.ERROR) as cluster,
            Client(cluster) as client,
            tempfile.TemporaryDirectory() as scratch,
            ballast.record(client, "location", store=scratch),
        ):
            found.append(measure(client, Path(scratch)))
    row("superstep", "2 workers (ms)", "8 workers (ms)")
    for name in found[0]:
        row(name, *(spread(each[name], 1) for each in found))

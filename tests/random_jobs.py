"""Seeded clusters and jobs that press on memory, with their right ends. A test and a benchmark run them."""

import random
import time

import dask
import numpy as np
from distributed import Event, wait
from support import cluster_client

MB = 10**6
THRESHOLDS = [
    {},
    {"target": 0.4, "spill": 0.5, "pause": 0.6, "terminate": 0.85},
    {"target": 0.8, "spill": 0.85, "pause": 0.9, "terminate": 0.98},
    {"target": False},
    {"pause": False},
    {"target": False, "spill": False},
]
# A generous figure for an idle worker.
IDLE_MB = 130


class Shape:
    def __init__(self, seed, ample=False):
        rng = random.Random(seed)
        self.limits = [1500 if ample else rng.choice([280, 340, 420]) for _ in range(rng.randint(1 + ample, 3))]
        self.threads = [rng.randint(1 + (len(self.limits) == 1), 4) for _ in self.limits]
        self.thresholds = THRESHOLDS[seed % len(THRESHOLDS)]
        self.spills = self.thresholds.get("spill", True)
        self.room_mb = 60 if ample else int(0.85 * max(self.limits)) - IDLE_MB
        self.ample = ample

    def client(self):
        workers = [{"memory": f"{mb}MB", "threads": n} for mb, n in zip(self.limits, self.threads, strict=True)]
        settings = {f"distributed.worker.memory.{name}": value for name, value in self.thresholds.items()}
        return cluster_client(workers, **settings)


def _node(seed, peak_mb, output_mb, pieces, event, *parents):
    taken = [np.ones(peak_mb * MB // pieces, np.uint8) for _ in range(pieces)]
    if event:
        name, waits = event
        assert Event(name).wait(60) if waits else Event(name).set() is None
    time.sleep(seed % 3 * 0.01)
    value = (seed + sum(int(parent[0]) for parent in parents)) % 251
    return np.full(1 + output_mb * MB, value + len(taken) - pieces, np.uint8)


def random_job(seed, shape):
    """The graph, and its value or the key of the task that fits nowhere."""
    rng, graph, values, sizes = random.Random(seed), {}, {}, {}
    for layer in "abc":
        earlier = list(graph)
        peak, output = rng.choice([0, 0.1, 0.5, 0.9]), rng.choice([0, 0.02, 0.2]) * bool(shape.spills)
        for index in range(rng.randint(2, 6)):
            parents = rng.sample(earlier, rng.randint(0, min(3, len(earlier))))
            key, number = (f"{layer}{'x' * (seed % 7)}-{seed}", index), rng.randrange(251)
            sizes[key] = int(output * shape.room_mb)
            left = shape.room_mb - sizes[key] - sum(sizes[parent] for parent in parents)
            peak_mb = int(left * (1.0 if rng.random() < 0.1 else peak))
            graph[key] = [number, peak_mb, sizes[key], rng.choice([1, 1, 40]), None, *parents]
            values[key] = (number + sum(values[parent] for parent in parents)) % 251
    end = sum(values.values())
    if (fate := rng.random()) < 0.1 and not shape.ample:
        end = rng.choice(list(graph))
        graph[end][1] = max(shape.limits) + rng.randrange(2000)
    elif fate > 0.8:
        # Two more of one kind and one input, of which the first waits for the second.
        shared, name = rng.choice(list(graph)), f"event-{seed}-{rng.random()}-{time.time_ns()}"
        for index, waits in ((100, True), (101, False)):
            graph[key[0], index] = [0, 0, 0, 1, [name, waits], shared]
            end += values[shared]
    tasks = {key: (_node, *arguments) for key, arguments in graph.items()}
    tasks |= {("first", seed, at): (lambda block: int(block[0]), key) for at, key in enumerate(graph)}
    return tasks | {f"total-{seed}": (sum, [("first", seed, at) for at in range(len(graph))])}, end


def ends_rightly(client, seed, shape, seconds=45):
    """None, or what went wrong."""
    graph, end = random_job(seed, shape)
    with dask.annotate(retries=0):
        total = client.get(graph, f"total-{seed}", sync=False)
    try:
        wait(total, timeout=seconds)
        value = total.result()
    except MemoryError as error:
        return None if f"task {end} needs" in str(error) and "limit of" in str(error) else repr(error)
    except Exception as error:
        return repr(error)
    finally:
        total.release()
    return None if value == end else f"{value} and not {end}"

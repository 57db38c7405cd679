"""Seeded clusters and jobs that press on memory, with their right values. A test and a benchmark run them."""

import os
import random
import sys
import tempfile
import threading
import time
from functools import partial
from pathlib import Path

import numpy as np
from distributed import Event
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
        self.room_mb = 60 if ample else int(0.85 * max(self.limits)) - IDLE_MB
        self.ample = ample

    def client(self):
        workers = [{"memory": f"{mb}MB", "threads": n} for mb, n in zip(self.limits, self.threads, strict=True)]
        settings = {f"distributed.worker.memory.{name}": value for name, value in self.thresholds.items()}
        return cluster_client(workers, **settings)


def _take(peak_mb, pieces):
    return [np.ones(peak_mb * MB // pieces, np.uint8) for _ in range(pieces)]


def _plain(take, parents):
    return len(take())


def _changes_its_input(take, parents):
    """It counts in a cell of the input that nothing else reads."""
    before = [parent[-1].item() for parent in parents]
    for parent in parents:
        parent[-1] += 1
    return len(take()) if all(parent[-1] != was for parent, was in zip(parents, before, strict=True)) else -1


def _draws_from_a_generator(take, parents):
    pieces = (piece for piece in take())
    return len([next(pieces), *pieces])


def _holds_a_lock(take, parents):
    lock = vars(sys).setdefault("random_jobs_lock", threading.Lock())
    lock.acquire()
    count = len(take())
    lock.release()
    return count


def _catches_everything(take, parents):
    try:
        return len(take())
    except BaseException:
        return -1


def _forks(take, parents):
    taken = take()
    if not (child := os.fork()):
        unchanged = all(piece[:: MB // 10].all() for piece in taken)
        for piece in taken:
            piece[:: MB // 10] = 7
        os._exit(not unchanged)
    for piece in taken:
        piece *= 1
    failed = os.waitpid(child, 0)[1] or any((piece[:: MB // 10] != 1).any() for piece in taken)
    return -1 if failed else len(taken)


_HABITS = [_plain, _changes_its_input, _draws_from_a_generator, _holds_a_lock, _catches_everything, _forks]


def _node(calls, name, seed, peak_mb, output_mb, pieces, habit, event, *parents):
    with Path(calls).open("a") as file:
        file.write(f"{name}\n")
    # An input that has come from another worker may be read-only.
    count = _HABITS[habit](partial(_take, peak_mb, pieces), [parent for parent in parents if parent.flags.writeable])
    if event:
        name, waits = event
        assert Event(name).wait(60) if waits else Event(name).set() is None
    time.sleep(seed % 3 * 0.01)
    value = (seed + sum(int(parent[0]) for parent in parents)) % 251
    return np.full(2 + output_mb * MB, (value + count - pieces) % 256, np.uint8)


def random_job(seed, shape, calls):
    """The graph, its value, and the names that its tasks write to the file ``calls`` as they are entered."""
    rng, graph, values, sizes = random.Random(seed), {}, {}, {}
    for layer in "abc":
        earlier = list(graph)
        peak, output = rng.choice([0, 0.1, 0.5, 0.9]), rng.choice([0, 0.02, 0.2])
        for index in range(rng.randint(2, 6)):
            parents = rng.sample(earlier, rng.randint(0, min(3, len(earlier))))
            key, number = (f"{layer}{'x' * (seed % 7)}-{seed}", index), rng.randrange(251)
            sizes[key] = int(output * shape.room_mb)
            left = shape.room_mb - sizes[key] - sum(sizes[parent] for parent in parents)
            peak_mb = int(left * (1.0 if rng.random() < 0.1 else peak))
            graph[key] = [number, peak_mb, sizes[key], rng.choice([1, 1, 40]), rng.randrange(len(_HABITS)), None]
            graph[key] += parents
            values[key] = (number + sum(values[parent] for parent in parents)) % 251
    total = sum(values.values())
    if (fate := rng.random()) < 0.2 and not shape.ample:
        graph[rng.choice(list(graph))][1] = int(max(shape.limits) * rng.uniform(1, 3))
    elif fate > 0.8:
        # Two more of one kind and one input, of which the first waits for the second.
        shared, name = rng.choice(list(graph)), f"event-{seed}-{rng.random()}-{time.time_ns()}"
        for index, waits in ((100, True), (101, False)):
            graph[key[0], index] = [0, 0, 0, 1, 0, [name, waits], shared]
            total += values[shared]
    names = {key: f"{key[0]}.{key[1]}" for key in graph}
    tasks = {key: (_node, calls, names[key], *arguments) for key, arguments in graph.items()}
    tasks |= {("first", seed, at): (lambda block: int(block[0]), key) for at, key in enumerate(graph)}
    return tasks | {f"total-{seed}": (sum, [("first", seed, at) for at in range(len(graph))])}, total, names.values()


def ends_rightly(client, seed, shape, seconds=60):
    """None, or what went wrong."""
    with tempfile.NamedTemporaryFile("r") as calls:
        graph, right, names = random_job(seed, shape, calls.name)
        total = client.get(graph, f"total-{seed}", sync=False)
        try:
            value = total.result(seconds)
        except Exception as error:
            return repr(error)
        finally:
            total.release()
        if (entered := sorted(calls.read().split())) != sorted(names):
            return f"entered {entered}"
    return None if value == right else f"{value} and not {right}"

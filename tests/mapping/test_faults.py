"""Random graphs on random shapes, while workers are killed, paused, added and retired."""

import random
import time

import dask
import numpy as np
import pytest
from support import addresses, cluster_client, kill, set_paused, until

import dask_ballast as ballast
from dask_ballast.mapping.strategies.registry import BUILT_IN


def random_graph(rng):
    def node(seed, megabytes, seconds, *parents):
        time.sleep(seconds)
        return np.full(1 + megabytes * 125_000, (seed + sum(int(parent[0]) for parent in parents)) % 1009)

    graph, values = {}, {}
    for layer in range(6):
        earlier, megabytes = list(graph), rng.choice([0, 0, 1, 4])
        for index in range(rng.randint(20, 40)):
            parents = rng.sample(earlier, rng.randint(0, 3)) if earlier else []
            key, seed = (f"layer{'abcdef'[layer]}", index), rng.randrange(1009)
            graph[key] = (node, seed, megabytes, rng.random() * 0.08, *parents)
            values[key] = (seed + sum(values[parent] for parent in parents)) % 1009
    graph["total"] = (
        lambda *blocks: sum(blocks),
        *[(lambda block: int(block[0]), key) for key in list(graph)[-30:]],
    )
    return graph, sum(list(values.values())[-30:])


def add_worker(client):
    cluster = client.cluster
    cluster.worker_spec["extra"] = cluster.worker_spec["w0"]
    cluster.sync(cluster._correct_state)


# Every other one is left to make test-long.
CASES = [
    pytest.param(seed, strategy, marks=[pytest.mark.long] * (seed % 2))
    for seed, strategy in enumerate([*BUILT_IN, "adaptive", "adaptive"])
]


@pytest.mark.parametrize(("seed", "strategy"), CASES)
def test_faults_never_change_the_value(seed, strategy, tmp_path):
    rng = random.Random(seed)
    shape = [{"memory": rng.choice(["400MB", "1GB", "2GB"]), "threads": rng.randint(1, 3)} for _ in range(3)]
    graph, expected = random_graph(rng)
    killed, paused, retired = rng.sample(["w0", "w1", "w2"], 3)
    faults = [
        lambda: kill(client, killed),
        lambda: set_paused(client, paused, True),
        lambda: client.retire_workers([addresses(client)[retired]]),
    ]
    with cluster_client(shape) as client, ballast.record(client, strategy, store=tmp_path) as run:
        with dask.annotate(retries=0):
            total = client.get(graph, "total", sync=False)
        scheduler = client.cluster.scheduler
        for count, fault in enumerate(rng.sample(faults, 3), 1):
            until(lambda count=count: scheduler.n_tasks > 15 * count)
            fault()
            if count == 1:
                add_worker(client)
        until(lambda: "paused" in set(run.events["kind"]))
        set_paused(client, paused, False)
        assert total.result(timeout=90) == expected
        client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.validate_state())
    assert {"crash", "paused", "retired"} <= set(run.events["kind"])
    assert "extra" in set(run.workers["worker"])

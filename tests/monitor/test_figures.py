"""Figures of real runs, against what the job is known to have done."""

import time

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, Event, LocalCluster, wait
from support import addresses, cluster_client, run_sweep, stock_cluster, until

import dask_ballast as ballast
from dask_ballast.workloads.graph import kernels


@pytest.fixture(scope="module")
def client():
    with cluster_client("2x1GB") as client:
        yield client


def frame():
    def part(index):
        return pd.DataFrame({"key": np.arange(60_000) * 7 + index, "text": "some words", "value": 1.0})

    return dd.from_map(part, range(6), meta=part(0).iloc[:0])


def transposed():
    """On two workers, since Dask may by chance put the chunks that meet on one."""
    squares = [da.random.default_rng(seed).random((2000, 2000), chunks=500) for seed in range(2)]
    first, second = (square.persist(workers=[f"w{at}"]) for at, square in enumerate(squares))
    return (first + second.T).sum()


JOBS = {
    "array": transposed,
    "dataframe": lambda: frame().repartition(npartitions=1).map_partitions(len).sum(),
    "shuffle": lambda: frame().shuffle("key", shuffle_method="p2p").map_partitions(len).sum(),
}


@pytest.mark.parametrize("job", JOBS)
def test_traffic_by_line_adds_up_to_what_the_workers_sent(client, tmp_path, job):
    with ballast.record(client, store=tmp_path) as run:
        JOBS[job]().compute()
    assert (sent := run.info["figures"]["network_bytes"]) > 10**6
    assert run.lines["network_bytes"].sum() == pytest.approx(sent, rel=0.05)
    assert ((run.tasks["fetched_bytes"] > 0) >= (run.tasks["transfer_seconds"] > 0)).all()
    assert run.tasks["transfer_seconds"].sum() > 0


def test_a_fetch_for_a_task_that_left_is_charged_to_the_next_of_its_kind(client, tmp_path):
    def keys_on_w1():
        return client.run(lambda dask_worker: set(dask_worker.data), workers=[address])[address]

    address, reached, opened = addresses(client)["w1"], Event(), Event()
    with ballast.record(client, store=tmp_path) as run:
        block = client.submit(np.ones, 4 * 10**6, np.uint8, workers=["w0"], pure=False)
        gate = client.submit(lambda: (reached.set(), opened.wait()), workers=["w1"])
        reached.wait()
        leaving = client.submit(len, block, key="use-1", workers=["w1"])
        until(lambda: block.key in keys_on_w1())
        leaving.cancel()
        following = client.submit(len, "", key="use-2", workers=["w1"])
        until(lambda: "use-1" not in client.run(lambda dask_worker: set(dask_worker.state.tasks))[address])
        opened.set()
        wait([gate, following])
    assert run.tasks.set_index("key")["fetched_bytes"]["use-2"] == pytest.approx(4e6, rel=0.01)


def test_tasks_are_counted_with_those_that_failed(client, tmp_path):
    with ballast.record(client, store=tmp_path):
        wait(client.map(int, ["1", "2", "three"], retries=1))
    assert ballast.open_store(tmp_path).runs.loc[0, ["task_count", "failed_task_count"]].tolist() == [3, 1]


def test_supersteps_count_from_the_start_and_compile_nothing(client, tmp_path):
    def compiled():
        return {name: len(each.signatures) for name, each in vars(kernels).items() if hasattr(each, "signatures")}

    keys = {"kind": "graph", "algorithm": "pagerank", "graph": {"vertices": 100, "edges": 500}}
    run_sweep(client, tmp_path, tmp_path, {}, **keys)
    before = client.run(compiled)
    (run,) = run_sweep(client, tmp_path, tmp_path, {}, **keys | {"graph": {"vertices": 4000, "edges": 40_000}}).values()
    assert client.run(compiled) == before
    assert run.tasks["start"].min() <= run.steps["start"].min() < run.steps["stop"].max() <= run.tasks["stop"].max()


def test_workers_that_a_cluster_scales_away_are_no_deaths(tmp_path):
    options = {"threads_per_worker": 1, "memory_limit": "400MB", "dashboard_address": None}
    with LocalCluster(2, **options) as cluster, Client(cluster) as own, ballast.record(own, store=tmp_path) as run:
        cluster.scale(1)
        until(lambda: len(own.nthreads()) == 1)
    assert run.info["figures"]["worker_deaths"] == 0
    assert "retired" in set(run.events["kind"])


def test_a_sites_run_is_not_ok_if_a_task_raised_or_the_scheduler_was_ended(tmp_path):
    with stock_cluster(tmp_path, "400MB", record=True, store=tmp_path / "runs") as scheduler:
        store = ballast.open_store(tmp_path / "runs")
        with Client(scheduler.address) as own:
            wait(own.submit(int, "three"))
        until(lambda: store.runs["status"].tolist() == ["failed"])
        with Client(scheduler.address) as own:
            wait((naps := own.map(time.sleep, [0.2] * 60, pure=False))[0])
            scheduler.terminate()
            scheduler.wait(30)
            own.close(timeout=1)
    assert store.runs["status"].tolist() == ["failed", "interrupted"]
    assert "ValueError" in store.runs["error"][0]
    assert 0 < store.runs["task_count"][1] < len(naps)

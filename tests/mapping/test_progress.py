"""A strategy neither hangs nor fails a job that plain Dask finishes."""

import logging
import subprocess
import sys
import time

import cloudpickle
import dask
import pytest
from distributed import Queue, wait
from support import addresses, cluster_client, hold, started, until, where

import dask_ballast as ballast
from dask_ballast.mapping.core import held_up

cloudpickle.register_pickle_by_value(sys.modules[__name__])


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(held_up, "BLOCKED_SECONDS", 0.5)


@pytest.fixture(scope="module")
def one_large():
    with cluster_client(["300MB", "300MB", "1200MB"]) as client:
        yield client


def talk(role, name, *inputs):
    if role == "heavy":
        return hold(320, 0)
    return Queue(name).get(timeout=40) if role == "get" else Queue(name).put("word")


@pytest.mark.parametrize("strategy", ["adaptive", "location", "max-memory", "available-memory"])
def test_a_task_that_waits_for_another_with_the_same_input_gets_its_answer(one_large, strategy, tmp_path):
    client = one_large
    with ballast.record(client, strategy, store=tmp_path):
        wait(client.submit(talk, "heavy", "", workers=["w2"], key=f"talk-{strategy}-0"))
        shared = client.scatter(strategy, workers=["w2"], hash=False)
        getter = client.submit(talk, "get", strategy, shared, key=f"talk-{strategy}-1")
        until(lambda: client.cluster.scheduler.tasks.get(getter.key) and any(client.processing().values()))
        putter = client.submit(talk, "put", strategy, shared, key=f"talk-{strategy}-2")
        # The rest of the cluster is never quiet.
        while not getter.done():
            client.submit(time.sleep, 0.05, workers=["w0"], pure=False).result()
        assert client.gather([getter, putter]) == ["word", None]


@pytest.mark.parametrize("declared", ["high", float("inf"), float("nan"), {"gb": 4}, "-3GB", True])
def test_an_annotation_that_cannot_be_read_is_ignored_with_one_warning(one_large, declared, caplog, tmp_path):
    with ballast.record(one_large, "adaptive", store=tmp_path), dask.annotate(memory=declared):
        assert one_large.gather(one_large.map(abs, range(-5, 0), pure=False)) == [5, 4, 3, 2, 1]
    assert len([each for each in caplog.records if each.levelno == logging.WARNING and "memory=" in each.message]) == 1


def test_a_declared_need_waits_for_a_large_worker_that_comes_late(one_large, tmp_path):
    cluster = one_large.cluster
    with ballast.record(one_large, "adaptive", store=tmp_path) as run:
        with dask.annotate(memory="1500MB"):
            futures = one_large.map(where, range(5), key="late")
        until(lambda: len(cluster.scheduler.queued) == 5)
        spec = cluster.worker_spec["w2"]
        cluster.worker_spec["late"] = spec | {"options": spec["options"] | {"memory_limit": "2GB"}}
        cluster.sync(cluster._correct_state)
        assert set(one_large.gather(futures)) == {"late"}
    (said,) = run.events.query("kind == 'held'")["detail"]
    assert "1.5 GB" in said and "waits up to 15 s" in said


@pytest.mark.long
def test_declared_needs_wait_while_the_only_large_worker_restarts_at_the_end_of_its_lifetime(tmp_path):
    with cluster_client(["300MB", "1200MB"]) as client, ballast.record(client, "adaptive", store=tmp_path) as run:
        with dask.annotate(memory="600MB"):
            futures = client.map(where, range(20), seconds=0.2, key="brief")
        wait(futures[0])

        def expire(dask_worker):
            dask_worker.loop.add_callback(dask_worker.close_gracefully, restart=True, reason="worker-lifetime-reached")

        client.run(expire, workers=[addresses(client)["w1"]])
        assert set(client.gather(futures)) == {"w1"}
    assert run.workers["worker"].tolist().count("w1") == 2


def test_a_worker_without_a_limit_is_judged_by_its_own_host(tmp_path):
    def shrink():
        import psutil

        real = psutil.virtual_memory()
        psutil.virtual_memory = lambda: real._replace(total=700_000_000)

    class Noting(ballast.Strategy):
        def choose(self, task, workers):
            raise LookupError(workers[0].memory_limit_bytes)

    with cluster_client([{"memory": 0}]) as client:
        client.run(shrink)
        client.register_plugin(ballast.Placement(Noting()))
        assert client.submit(abs, 1).exception().args == (700_000_000,)


def test_a_worker_that_joins_without_ballast_works_and_is_named(tmp_path):
    code = "import sys; sys.modules['dask_ballast'] = None; from distributed.cli.dask_worker import main; main()"
    options = ["--nthreads", 1, "--memory-limit", "400MB", "--name", "bare", "--no-dashboard", "--no-nanny"]
    with cluster_client(["300MB"]) as client, ballast.record(client, "adaptive", store=tmp_path) as run:
        command = (sys.executable, "-c", code, client.scheduler.address, "--host", "127.0.0.1", *options)
        with started(*command, stderr=subprocess.DEVNULL), pytest.warns(UserWarning, match="bare lacks dask-ballast"):
            client.wait_for_workers(2, timeout=60)
            assert client.submit(abs, -3, workers=["bare"]).result() == 3
            client.retire_workers(["bare"])
    assert "install dask-ballast" in run.events.query("worker == 'bare' and kind == 'missing-data'")["detail"].iloc[0]

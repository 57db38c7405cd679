"""On an adaptive cluster, tasks that wait for memory ask for workers."""

import dask
import pytest
from distributed import Scheduler
from support import cluster_client, hold, until

import dask_ballast as ballast


def limits(client):
    return sorted(worker.memory_limit // 10**6 for worker in client.cluster.scheduler.workers.values())


def test_tasks_that_take_turns_ask_for_more_workers_where_dask_sees_threads_enough(tmp_path):
    with (
        cluster_client([{"memory": "400MB", "threads": 16}]) as client,
        ballast.record(client, "adaptive", store=tmp_path),
    ):
        with dask.annotate(memory="200MB"):
            futures = client.map(hold, [1] * 12, seconds=1.5, pure=False)
        until(lambda: client.sync(client.scheduler.adaptive_target, target_duration=2) > 1)
        assert Scheduler.adaptive_target(client.cluster.scheduler, 2) == 1
        until(lambda: client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.adaptive_target(2)) > 1)
        client.cluster.adapt(minimum=1, maximum=3, interval="200ms", target_duration="1s")
        until(lambda: limits(client) == [400] * 3)
        assert client.gather(futures) == [1] * 12


@pytest.mark.parametrize("declared", [False, True])
def test_the_least_kind_that_will_do_is_started_for_a_task_that_fits_no_worker(declared, tmp_path):
    kinds = [{"memory_limit": size} for size in ("3GB", "350MB", "1GB")]
    with (
        cluster_client(["300MB"], **{"ballast.worker-wait": "0s"}) as client,
        ballast.record(client, "adaptive", store=tmp_path) as run,
    ):
        # One worker at most, so the small one must make way.
        client.cluster.adapt(minimum=1, maximum=1 if declared else 2, interval="200ms", kinds=kinds)
        until(lambda: client.get_metadata("ballast-offer", None))
        with dask.annotate(**{"memory": "500MB"} if declared else {}):
            # Undeclared, the first overflows where it is, and the second waits for a larger worker.
            assert [client.submit(hold, 500, pure=False).result(60) for _ in range(2)] == [1, 1]
        with pytest.raises(MemoryError), dask.annotate(memory="40GB"):
            client.submit(hold, 1).result(60)
    assert run.workers["memory_limit_bytes"].tolist() == [300e6, 1e9]
    assert run.info["figures"]["worker_deaths"] == 0


def test_a_kind_without_a_size_is_refused():
    with cluster_client(["300MB"]) as client, pytest.raises(ballast.BallastError, match="needs a size"):
        client.cluster.adapt(kinds=[{"memory_limit": "auto"}])

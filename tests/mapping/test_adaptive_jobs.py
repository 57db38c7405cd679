"""The adaptive strategy on real workers whose limits are enforced."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import wait
from support import cluster_client, hold, until, where

import dask_ballast as ballast
from dask_ballast.mapping.strategies.adaptive import Adaptive

SMALL = {"w0", "w1"}


class Unguarded(Adaptive):
    guards = False


def workers_of(run, prefix):
    return set(run.tasks.query("prefix == @prefix and status == 'ok'")["worker"])


def test_heavy_tasks_end_on_the_large_workers_and_light_ones_use_the_small(unequal, tmp_path):
    with ballast.record(unequal, "adaptive", store=tmp_path) as run:
        heavy = [unequal.submit(hold, 450, key=f"heavy-{index}") for index in range(6)]
        light = [unequal.submit(hold, 5, 0.1, key=f"light-{index}") for index in range(30)]
        assert sum(unequal.gather(heavy + light)) == 36
    assert run.info["figures"]["worker_deaths"] == 0
    # Only one that started before its kind was measured has overflowed on a small worker.
    heavy = run.tasks.query("prefix == 'heavy'")
    assert (heavy.loc[heavy["worker"].isin(SMALL), "start"] < heavy["stop"].min()).all()
    assert workers_of(run, "light") >= SMALL

    with ballast.record(unequal, "adaptive", store=tmp_path, profile="latest") as again:
        wait([unequal.submit(hold, 5, key=f"light-{index + 100}") for index in range(4)])
    assert len(workers_of(again, "light")) == 4


def test_a_declared_need_is_believed_at_once(unequal, tmp_path):
    with dask.config.set({"ballast.worker-wait": 0.2}), ballast.record(unequal, "adaptive", store=tmp_path):
        with dask.annotate(memory="10MB"):
            light = unequal.map(where, range(4), seconds=0.3, key="declared-light")
        assert len(set(unequal.gather(light))) == 4
        with dask.annotate(memory="600MB"):
            assert not set(unequal.gather(unequal.map(where, range(8), key="declared-heavy"))) & SMALL
        with dask.annotate(memory="5GB"):
            assert unequal.submit(where, key="overflows").result() not in SMALL
        with dask.annotate(memory="50GB"), pytest.raises(MemoryError, match=r"50 GB.*1\.6 GB.*16 GB"):
            unequal.submit(where, key="too-large").result()


def test_persisted_data_goes_where_it_need_not_spill(unequal, tmp_path):
    with ballast.record(unequal, "adaptive", store=tmp_path) as run:
        x = unequal.persist(da.random.default_rng(0).random((60, 2_500_000), chunks=(1, -1)))
        assert unequal.compute(x.mean()).result() == pytest.approx(0.5, abs=1e-3)
    assert run.info["figures"]["spilled_bytes"] == 0


def test_scattered_data_goes_where_it_can_be_held(unequal, tmp_path):
    with ballast.record(unequal, "adaptive", store=tmp_path) as run:
        parts = unequal.scatter([np.full(200_000_000, index, np.uint8) for index in range(4)], hash=False)
        assert not set(unequal.gather(unequal.map(where, parts))) & SMALL
    assert run.info["figures"]["worker_deaths"] == 0


@pytest.mark.long
def test_large_shuffle_outputs_go_to_large_workers(unequal, tmp_path):
    def part(index):
        return pd.DataFrame({name: np.arange(500_000) for name in "kabc"})

    frame = dd.from_map(part, range(16), meta=part(0).iloc[:0])
    shuffled = frame.set_index("k", divisions=[0, 250_000, 499_999], shuffle_method="p2p")
    with ballast.record(unequal, "adaptive", store=tmp_path) as run:
        assert list(unequal.compute(shuffled.map_partitions(lambda df: df.size)).result()) == [12_000_000] * 2
    assert run.info["figures"]["worker_deaths"] == 0
    assert not set(run.tasks.query("output_bytes > 100e6")["worker"]) & SMALL


def test_without_a_guard_a_killer_is_retried_on_a_larger_worker_and_a_hopeless_task_fails(tmp_path):
    with cluster_client(["300MB", "900MB"]) as client:
        with ballast.record(client, Unguarded(), store=tmp_path) as run:
            client.submit(hold, 1, 0, key="work-0").result()
            assert client.submit(hold, 400, 0.5, key="work-1").result() == 1
            until(lambda: len(client.nthreads()) == 2)
            with pytest.raises(MemoryError, match="limit of 900 MB"):
                client.submit(hold, 1200, 2, key="hopeless").result()
        attempts = run.tasks.query("key != 'work-0'")[["key", "worker", "status"]].to_numpy().tolist()
        assert attempts == [["work-1", "w0", "lost"], ["work-1", "w1", "ok"], ["hopeless", "w1", "lost"]]


@pytest.mark.long
def test_data_larger_than_the_cluster_spills_and_finishes(tmp_path):
    with (
        cluster_client(["300MB", "600MB"]) as client,
        ballast.record(client, "adaptive", store=tmp_path) as run,
    ):
        x = client.persist(da.random.default_rng(0).random((120, 1_000_000), chunks=(1, -1)))
        wait(x)
        assert client.compute(x.mean()).result() == pytest.approx(0.5, abs=1e-3)
    assert run.info["figures"]["spilled_bytes"] > 400e6
    assert run.info["figures"]["worker_deaths"] == 0

"""Each rule's advice is read from a real death, and followed. The job must then finish."""

import re
import sys
import time
from contextlib import suppress

import dask.array as da
import numpy as np
import psutil
import pytest
from dask.utils import parse_bytes
from distributed import KilledWorker, wait
from support import cluster_client, hold, until

import dask_ballast as ballast

NO_RETRIES = {"distributed.scheduler.allowed-failures": 0}


@pytest.fixture(scope="module")
def client():
    with cluster_client(["400MB"], **NO_RETRIES) as client:
        yield client


def died(client, store, job, *args):
    client.wait_for_workers(1)
    with ballast.record(client, store=store) as run:
        with suppress(KilledWorker):
            job(*args)
        until(lambda: run.explain().deaths)
    return run.explain()


def finishes(client, store, job, *args):
    client.wait_for_workers(1)
    with ballast.record(client, store=store) as run:
        job(*args)
    return not run.explain().deaths


def test_smaller_chunks_and_the_line_of_a_death(client, tmp_path):
    def inflate(block):
        copies = np.tile(block, 20)
        time.sleep(0.3 * (copies.nbytes > 3e8))
        return copies[:1].copy()

    def job(chunk_bytes):
        source = (da.ones(24_000_000, dtype="u1", chunks=chunk_bytes) + 1).persist()
        source.map_blocks(inflate, chunks=(1,), meta=np.empty(0, "u1")).sum().compute()

    explanation = died(client, tmp_path, job, 24_000_000)
    first, made = explanation.deaths[0].places
    assert (first.file, first.text) == (__file__, "copies = np.tile(block, 20)")
    assert (made.text[:17], made.file) == ("source.map_blocks", __file__)
    assert f"{__file__}:{first.line}" in str(explanation)
    advised = re.search(r"chunks of 24 MB .* at most (\S+ MB)", explanation.deaths[0].advice)[1]
    assert finishes(client, tmp_path, job, parse_bytes(advised))


def test_the_line_of_a_death_is_the_allocation_though_the_task_never_releases_the_gil(client, tmp_path):
    def inflate():
        before = psutil.Process().memory_info().rss
        np.empty(10**9, "u1")  # larger, but freed
        sys.setswitchinterval(1000)
        time.sleep(0.1)  # until no thread waits for the GIL by the old interval
        large = bytes([1]) * (370_000_000 - before)
        small = large[:20_000_000]
        while small:
            pass

    first, _ = died(client, tmp_path, lambda: client.submit(inflate).result()).deaths[0].places
    assert (first.file, first.text) == (__file__, "large = bytes([1]) * (370_000_000 - before)")


@pytest.mark.long
def test_a_fat_partition_is_split(client, tmp_path):
    def work(part):
        return hold(len(part) // 50_000, 0.3 * (len(part) > 10**7))

    def job(sizes):
        for index, size in enumerate(sizes):
            part = client.submit(np.ones, size, "u1", pure=False)
            client.submit(work, part, key=(f"work-{len(sizes)}", index)).result()

    advice = died(client, tmp_path, job, [10**6] * 3 + [20 * 10**6]).deaths[0].advice
    assert "this partition is 20 times the median" in advice
    assert finishes(client, tmp_path, job, [10**6] * 23)


@pytest.mark.long
def test_a_result_is_computed_in_pieces(client, tmp_path):
    ones = da.ones(200_000_000, dtype="u1", chunks=20_000_000) + 1
    advice = died(client, tmp_path, lambda: client.compute(ones).result()).deaths[0].advice
    assert "compute() joins 200 MB on one worker" in advice
    assert finishes(client, tmp_path, lambda: [piece.compute() for piece in ones.to_delayed()])


def test_an_object_that_every_task_carries_is_scattered(client, tmp_path):
    def job(table):
        wait([client.submit(lambda table, index: table[index], table, index) for index in range(8)])

    def kinds(table):
        client.wait_for_workers(1)
        with ballast.record(client, store=tmp_path) as run:
            job(table())
        return {finding.kind: finding.text for finding in run.explain().findings}

    assert "8 MB is sent with every task, 64 MB for 8 tasks" in kinds(lambda: np.ones(10**6))["carried"]
    assert "carried" not in kinds(lambda: client.scatter(np.ones(10**6)))


def test_fewer_threads_and_deaths_of_one_cause_are_told_once(tmp_path):
    def job(client):
        client.submit(hold, 130, 0, key=("step-1", 0)).result()
        client.gather([client.submit(hold, 130, 3 if threads > 2 else 0.2, key=("step-1", n)) for n in range(1, 5)])

    threads = 4
    with cluster_client([{"memory": "500MB", "threads": 4}], **{"distributed.scheduler.allowed-failures": 1}) as client:
        explanation = died(client, tmp_path, job, client)
    assert len(explanation.deaths) == 2
    assert str(explanation).count("What to do") == 1
    threads = int(re.search(r"4 threads need 5\d\d MB: use (\d) thread", explanation.deaths[0].advice)[1])
    with cluster_client([{"memory": "500MB", "threads": threads}]) as client:
        assert finishes(client, tmp_path, job, client)

"""Each task's own memory, beside others on the threads of one worker, against what it is known to allocate."""

import os
import sys
import threading
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from distributed import get_worker
from support import cluster_client

import dask_ballast as ballast
from dask_ballast.monitor.memory.counting import process_counter

MB = 10**6
SIZES = [25, 50, 100, 200]


def in_numpy(size):
    return np.ones(size, np.uint8)  # allocates


def in_pandas(size):
    return pd.DataFrame(1.0, pd.RangeIndex(size // 32), list("abcd"))  # allocates


def in_arrow(size):
    return pa.repeat(1, size // 8)  # allocates


def in_bytes(size):
    return [bytes(959) + b"x" for _ in range(size // 1016)]  # allocates


def in_floats(size):
    return list(map(float, range(size // 40)))  # allocates


@pytest.fixture(scope="module")
def client():
    with cluster_client([{"memory": "3GB", "threads": 4}]) as client:
        client.run(lambda: pc.sum(in_arrow(800)).as_py() + len(in_pandas(320)))
        yield client


def together(client, tmp_path, strategy, makers, sizes):
    def hold(make, size):
        barrier = vars(get_worker())["barrier"]
        barrier.wait()
        made = make(size)
        barrier.wait()
        return len(made)

    client.run(lambda dask_worker: vars(dask_worker).update(barrier=threading.Barrier(len(makers), timeout=60)))
    with ballast.record(client, strategy, store=tmp_path) as run:
        keys = [f"hold-{index}" for index in range(len(makers))]
        client.gather(client.map(hold, makers, [size * MB for size in sizes], key=keys))
    return run.tasks.sort_values("key")


def line_of(function):
    return f"{__file__}:{function.__code__.co_firstlineno + 1}"


@pytest.mark.parametrize("make", [in_numpy, in_pandas, in_arrow, in_arrow, in_bytes, in_floats])
def test_four_tasks_at_once_each_have_their_own_need_and_line(client, tmp_path, make):
    tasks = together(client, tmp_path, "dask", [make] * 4, SIZES)
    assert tasks["need_bytes"].tolist() == pytest.approx([size * MB for size in SIZES], rel=0.05, abs=2 * MB)
    assert tasks["peak_shared"].all()
    assert not tasks["need_estimated"].any()
    assert set(zip(tasks["rose_at"], tasks["rose_guessed"], strict=True)) == {(line_of(make), False)}


def test_tasks_of_different_libraries_are_told_apart_under_adaptive(client, tmp_path):
    makers = [in_arrow, in_bytes, in_pandas, in_numpy]
    tasks = together(client, tmp_path, "adaptive", makers, SIZES)
    assert tasks["need_bytes"].tolist() == pytest.approx([size * MB for size in SIZES], rel=0.05, abs=2 * MB)
    assert tasks["rose_at"].tolist() == list(map(line_of, makers))


def test_memory_that_is_never_touched_is_no_need_and_a_freed_peak_is(client, tmp_path):
    def sparse(size):
        (cells := np.zeros(100 * size, np.uint8))[:size] = 1
        return cells

    def brief(size):
        return [in_numpy(size).sum(), in_numpy(size // 2).sum()]

    tasks = together(client, tmp_path, "dask", [sparse, brief], [10, 80])
    assert tasks["need_bytes"].tolist() == pytest.approx([10 * MB, 80 * MB], abs=3 * MB)


def test_the_need_of_a_pandas_job_is_what_tracemalloc_finds(client, tmp_path):
    def job(size):
        frame = pd.DataFrame({"key": np.arange(size // 8) % 1000, "value": 1.0})
        return frame.sort_values("key").cumsum().tail()

    job(800)
    tracemalloc.start()
    job(20 * MB)
    expected = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    tasks = together(client, tmp_path, "dask", [job, in_numpy], [20, 60])
    assert tasks["need_bytes"].tolist() == pytest.approx([expected, 60 * MB], rel=0.05)


def test_what_a_tasks_own_thread_takes_is_its_need(client, tmp_path):
    def threaded(size):
        (thread := threading.Thread(target=lambda: made.append(in_arrow(size)), args=(made := []))).start()
        thread.join()
        return made

    for _ in range(2):  # the second time, Arrow has the pages already
        assert together(client, tmp_path, "dask", [threaded], [90])["need_bytes"].item() == pytest.approx(
            90 * MB, rel=0.1
        )


def test_a_forked_child_allocates_while_other_threads_are_counted(client, tmp_path):
    def fork(size):
        for _ in range(20):
            if not (child := os.fork()):
                os._exit(int(in_numpy(size).min()))
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1
        return []

    def churn(size):
        return [in_numpy(size).size for _ in range(3000)]

    assert set(together(client, tmp_path, "dask", [fork, churn, churn], [1] * 3)["status"]) == {"ok"}


def test_the_frames_of_this_python_can_be_read_and_nothing_stays_in_its_imports(client, tmp_path):
    assert client.submit(lambda: process_counter()._layout is not None).result()
    together(client, tmp_path, "dask", [in_numpy], [1])
    assert client.submit(lambda: process_counter() not in sys.meta_path).result()

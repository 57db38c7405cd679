"""A task that does not fit its worker runs once, undisturbed, and gives the answer that it would with room."""

import asyncio
import lzma
import mmap
import os
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import cloudpickle
import dask
import numpy as np
import pytest
from distributed import Client, secede, wait
from support import cluster_client, guarded, hold, until

MB = 10**6
# Or each worker would import all that this module does.
cloudpickle.register_pickle_by_value(sys.modules[__name__])
pytestmark = pytest.mark.filterwarnings("ignore:Ballast")


@pytest.fixture(scope="module")
def small():
    with cluster_client([{"memory": "300MB", "threads": 4}]) as client:
        yield client


def at_once():
    return int(np.ones(700 * MB, np.uint8).sum()) // MB


def in_pieces():
    return sum(map(len, [b"x" * (MB + 0 * at) for at in range(700)])) // MB


def in_small_objects():
    return sum(len(text) for text, _ in [(f"{number:0>140}", number) for number in range(2_500_000)]) // 500_000


def in_arrow():
    import pyarrow as pa

    return sum(part.nbytes for part in [pa.repeat(index, 2_500_000) for index in range(35)]) // MB


def in_pages_mapped_before():
    block = np.empty(700 * MB, np.uint8)
    for at in range(0, len(block), MB):
        block[at : at + MB] = 1
    return int(block.sum()) // MB


def in_shared_memory():
    block = np.frombuffer(mmap.mmap(-1, 700 * MB), np.uint8)
    block[:] = 1
    return int(block.sum()) // MB


def in_its_own_threads():
    with ThreadPoolExecutor(2) as pool:
        return sum(int(part.sum()) for part in list(pool.map(np.ones, [350 * MB] * 2, ["u1"] * 2))) // MB


def catching_everything():
    with suppress(BaseException):
        return at_once()
    return -1


def seceded():
    secede()
    return at_once()


def around_a_fork():
    block = np.ones(700 * MB, np.uint8)
    if not (child := os.fork()):
        block[: 10 * MB] = 9
        os._exit(0)
    os.waitpid(child, 0)
    block += 1
    return int(block.sum()) // MB // 2


GREEDY = [at_once, in_pieces, in_small_objects, in_arrow, in_pages_mapped_before, in_shared_memory]


@pytest.mark.parametrize("grow", [*GREEDY, in_its_own_threads, catching_everything, seceded, around_a_fork])
def test_a_task_larger_than_its_worker_is_entered_once_and_is_right(small, grow, tmp_path):
    def counted():
        with (tmp_path / "calls").open("a") as calls:
            calls.write(".")
        return grow()

    with guarded(small, tmp_path / "store") as run:
        bystanders = small.map(hold, [2] * 20, seconds=0.02, pure=False)
        assert small.submit(counted, key=f"greedy_{grow.__name__}").result() == 700
        assert small.gather(bystanders) == [1] * 20
    assert (tmp_path / "calls").read_text() == "."
    assert run.tasks.set_index("key")["overflow_bytes"].idxmax() == f"greedy_{grow.__name__}"
    assert run.samples["peak_rss_bytes"].max() <= 300 * MB < run.samples["peak_overflow_bytes"].max()


def test_an_async_task_an_actor_and_a_message_overflow_too(small, tmp_path):
    async def asynchronous():
        await asyncio.sleep(0)
        return len(b"x" * (500 * MB + os.getpid() * 0))

    class Hungry:
        def eat(self):
            return at_once()

    with guarded(small, tmp_path):
        assert small.submit(asynchronous).result() == 500 * MB
        assert small.submit(Hungry, actor=True).result().eat().result() == 700
        assert small.submit(np.sum, small.scatter(np.ones(400 * MB, np.uint8))).result() == 400 * MB


def test_inputs_that_together_exceed_the_limit_are_read_back_and_joined(small, tmp_path):
    with guarded(small, tmp_path):
        parts = small.map(np.full, [100 * MB] * 4, range(4), dtype="u1")
        assert small.submit(lambda parts: int(np.concatenate(parts).sum()), parts).result() == 600 * MB


def test_a_task_that_changes_its_input_changes_it_once(small, tmp_path):
    def to_percent(shares):
        shares *= 100
        return int(shares[0]) * hold(500, 0)

    with guarded(small, tmp_path):
        assert small.submit(to_percent, small.submit(np.ones, 1000, pure=False)).result() == 100


def test_a_hungry_neighbour_never_stops_the_holder_of_a_lock(small, tmp_path):
    def hold_lock():
        lock, table = vars(sys).setdefault("lock", threading.Lock()), np.ones(100 * MB, np.uint8)
        lock.acquire()
        while not (tmp_path / "fed").exists():
            pass
        lock.release()
        return int(table[0])

    def feed():
        until(lambda: hasattr(sys, "lock"))
        held = [b"x" * (5 * MB + at) for at in range(100)]
        (tmp_path / "fed").touch()
        with sys.lock:
            return len(held)

    with guarded(small, tmp_path / "store"):
        assert small.gather([small.submit(feed), small.submit(hold_lock)]) == [100, 1]


def test_memory_that_is_mapped_and_hardly_touched_is_no_overflow(small, tmp_path):
    def sparse(index):
        block = np.zeros(8000 * MB, np.uint8)
        block[index] = 7
        return int(block[:100].sum()) + len(lzma.decompress(lzma.compress(b"abc", preset=9)))

    with guarded(small, tmp_path) as run:
        assert small.gather(small.map(sparse, range(2), workers="w0")) == [10] * 2
    assert run.tasks["overflow_bytes"].max() < 200 * MB


def test_the_client_is_warned_once_for_a_line_while_it_runs_and_the_run_says_what_would_avoid_it(tmp_path):
    def greedy(index):
        block = np.ones(600 * MB, np.uint8)  # the line
        until((tmp_path / "warned").exists)
        return int(block[index])

    line = greedy.__code__.co_firstlineno + 1
    with (
        cluster_client(["300MB"]) as small,
        warnings.catch_warnings(record=True) as caught,
        guarded(small, tmp_path / "store") as run,
        Client(small.scheduler.address, set_as_default=False) as other,
    ):
        warnings.simplefilter("always")
        other.subscribe_topic("warn", (heard := []).append)
        first = small.submit(greedy, 0)
        until(lambda: any("Ballast" in str(each.message) for each in caught))
        (tmp_path / "warned").touch()
        assert small.gather([first, small.submit(greedy, 1)]) == [1, 1]
        time.sleep(0.3)
    (warning,) = [str(each.message) for each in caught if "Ballast" in str(each.message)]
    assert f"{__file__}:{line} " in warning
    assert "300 MB" in warning
    assert not heard
    assert 400 * MB < run.lines.set_index("line").loc[line, "overflow_bytes"] < 620 * MB
    assert 400 * MB < run.samples["overflow_bytes"].max() < 620 * MB
    assert run.samples["overflow_bytes"].iloc[-1] < 10 * MB
    assert run.tasks["need_bytes"].max() == pytest.approx(600 * MB, rel=0.1)
    (finding,) = [finding for finding in run.explain().findings if finding.kind == "overflowed"]
    enough = float(finding.text.partition("A memory limit of ")[2].split()[0])
    with cluster_client([f"{enough * 1.02}MB"]) as larger, guarded(larger, tmp_path / "store") as again:
        assert larger.submit(greedy, 0).result() == 1
    assert again.tasks["overflow_bytes"].max() == 0


def runaway():
    pieces = []
    pieces.extend(time.sleep(0.002) or b"x" * (4 * MB + at) for at in range(10**6))


@pytest.mark.parametrize("limit", ["300MB", 0])
def test_past_the_overflow_limit_a_job_ends_with_one_error_that_names_task_line_sizes_and_remedy(limit, tmp_path):
    place = f"(at {__file__}:{runaway.__code__.co_firstlineno + 2})"
    with (
        cluster_client(["300MB", "300MB"], **{"ballast.overflow-limit": limit}) as client,
        guarded(client, tmp_path, deaths=1) as run,
        pytest.raises(MemoryError) as caught,
    ):
        client.submit(runaway, key="runaway").result()
    for part in ("task runaway needs at least", place, "limit of 300 MB", "add a larger worker"):
        assert part in str(caught.value)
    assert ("ballast.overflow-limit" in str(caught.value)) == bool(limit)
    assert run.samples["peak_overflow_bytes"].max() <= (310 * MB if limit else 0)
    assert any("ballast.overflow-limit" in detail for detail in run.events.query("kind == 'unguarded'")["detail"])


def test_a_task_that_kills_its_worker_goes_to_a_larger_one(tmp_path):
    with (
        cluster_client(["300MB", "1GB"]) as client,
        dask.config.set({"ballast.overflow-limit": "50MB"}),
        guarded(client, tmp_path, deaths=1) as run,
    ):
        wait(size := client.submit(int, 600, workers="w0", allow_other_workers=True))
        assert client.submit(hold, size, 1).result() == 1
    assert run.tasks.query("prefix == 'hold'")[["worker", "status"]].values.tolist() == [["w0", "lost"], ["w1", "ok"]]

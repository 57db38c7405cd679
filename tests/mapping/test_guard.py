"""A task's allocations do not kill its worker: real workers of several threads, whose nannies enforce the limit."""

import ctypes
import gc
import os
import subprocess
import sys
import time

import cloudpickle
import dask
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pytest
from distributed import Event, wait
from distributed.utils import ensure_memoryview
from support import addresses, cluster_client, guarded, hold, until, where

import dask_ballast as ballast
from dask_ballast.monitor.memory.peaks import process_meter

MB = 10**6
# Or each worker would import all that this module does.
cloudpickle.register_pickle_by_value(sys.modules[__name__])
pytestmark = pytest.mark.filterwarnings("ignore:Ballast")


@pytest.fixture(scope="module")
def equal():
    with cluster_client([{"memory": "500MB", "threads": 4, "count": 2}]) as client:
        yield client


def kinds(run):
    return run.events["kind"].value_counts().to_dict()


def leak(index):
    vars(sys).setdefault("leaked", []).append(np.ones(20 * MB, np.uint8))
    return index


def test_tasks_that_fit_only_alone_take_turns(equal, tmp_path):
    with guarded(equal, tmp_path) as run:
        assert equal.gather(equal.map(hold, [240] * 10, seconds=0.1, pure=False)) == [1] * 10
    assert sorted(run.tasks["attempt"]) == [1] * 10
    assert kinds(run)["held"] > 0
    assert run.tasks.query("status == 'ok'")["peak_rss_bytes"].max() < 475 * MB


def test_results_are_spilled_before_a_task_needs_their_room(equal, tmp_path):
    with guarded(equal, tmp_path) as run:
        wait(equal.submit(hold, 250, 0, workers=["w0"], key="peak-0"))
        held = equal.map(np.full, [40 * MB] * 5, range(5), dtype="u1", workers=["w0"])
        wait(held)
        assert equal.submit(hold, 250, 0, workers=["w0"], key="peak-1").result() == 1
        assert [block[-1] for block in equal.gather(held)] == list(range(5))
    assert run.tasks["overflow_bytes"].max() == 0
    assert "peak-1" in set(run.events.query("kind == 'early-spill'")["task"])


def test_a_task_may_read_a_mapped_file_that_is_larger_than_its_worker(equal, tmp_path):
    def scan(path):
        mapped = np.memmap(path, np.uint8, "r")
        return sum(int(mapped[at : at + MB].sum()) for at in range(0, len(mapped), MB))

    with (tmp_path / "sparse").open("wb") as file:
        file.seek(520 * MB)
        file.write(b"\x07")
    with guarded(equal, tmp_path):
        assert equal.submit(scan, tmp_path / "sparse").result() == 7


@pytest.mark.parametrize("error", [MemoryError("mine"), ValueError("the GPU is out of memory"), KeyError("mine")])
def test_a_tasks_own_error_reaches_the_user_as_it_is(equal, error, tmp_path):
    def fail():
        raise error

    with guarded(equal, tmp_path), pytest.raises(type(error)) as caught:
        equal.submit(fail, pure=False).result()
    assert caught.value.args == error.args


def test_a_task_near_the_ceiling_may_load_more_code_than_there_is_room_for(tmp_path):
    def load_code_when_full():
        process, loaded = psutil.Process(), 0
        pa.table({"a": [1]}).group_by("a").aggregate([])
        code = [each.addr.split("-") for each in process.memory_maps(grouped=False) if each.perms == "r-xp"]
        held = np.ones(440 * MB - process.memory_info().rss, np.uint8)
        for start, stop in code:
            for address in range(int(start, 16), int(stop, 16) - MB, MB):
                loaded += len(ctypes.string_at(address, MB))
                time.sleep(0.01)
        time.sleep(0.3)
        return loaded * held[0].item()

    with cluster_client([{"memory": "500MB", "threads": 2}]) as client, guarded(client, tmp_path):
        assert client.submit(load_code_when_full).result() > 50 * MB


def test_a_message_may_import_a_large_library_while_a_task_fills_the_worker(tmp_path):
    (package := tmp_path / "bulky").mkdir()
    (package / "__init__.py").write_text("".join(f"from . import part{at}\n" for at in range(80)) + "answer = 42")
    for at in range(80):
        (package / f"part{at}.py").write_text("table = b'x' * 10**6")

    class Answer:
        def __reduce__(self):
            return eval, ("__import__('bulky').answer",)

    def fill_once():
        _held = np.ones(440 * MB - psutil.Process().memory_info().rss, np.uint8)
        (tmp_path / "full").touch()
        until((tmp_path / "imported").exists)
        return "never stopped"

    with cluster_client([{"memory": "500MB", "threads": 2}]) as client, guarded(client, tmp_path / "store"):
        client.run(lambda: sys.path.append(str(tmp_path)))
        filling = client.submit(fill_once)
        until((tmp_path / "full").exists)
        assert list(client.run(str, Answer()).values()) == ["42"]
        (tmp_path / "imported").touch()
        assert filling.result() == "never stopped"


def test_a_task_that_outlives_the_placement_is_guarded_to_its_end(tmp_path):
    def late_peak():
        (tmp_path / "began").touch()
        while not (tmp_path / "left").exists():
            time.sleep(0.01)
        return hold(600, 1)

    with cluster_client([{"memory": "500MB", "threads": 2}]) as client:
        process = client.run(os.getpid)
        with guarded(client, tmp_path / "store"):
            late = client.submit(late_peak)
            until((tmp_path / "began").exists)
        (tmp_path / "left").touch()
        assert late.result(30) == 1
        assert client.run(os.getpid) == process


def test_joblib_finishes_tasks_and_inputs_that_fit_nowhere(equal, tmp_path):
    # The shuffles below run on this cluster, beside whatever these leave on it.
    with guarded(equal, tmp_path), joblib.parallel_config("dask", client=equal):
        assert joblib.Parallel(timeout=60)(joblib.delayed(hold)(size, 0.1) for size in (10, 600, 10)) == [1] * 3
        halves = [equal.submit(np.ones, 230 * MB, "u1", workers=[name], key=f"half-{name}") for name in ("w0", "w1")]
        assert joblib.Parallel(timeout=60)([joblib.delayed(np.dot)(*halves)]) == [230 * MB % 256]


def test_a_first_call_of_blas_on_a_full_worker_does_not_end_it(equal, tmp_path):
    def multiply():
        matrix, _taken = np.ones((300, 300)), np.ones(420 * MB - psutil.Process().memory_info().rss, np.uint8)
        return float((matrix @ matrix)[0, 0])

    with guarded(equal, tmp_path):
        assert equal.submit(multiply).result() == 300


def test_children_are_not_limited_but_are_counted(equal, tmp_path):
    def spawn(_):
        code = "import time; kept = b'x' * 300_000_000; bytearray(600_000_000); time.sleep(0.3)"
        return subprocess.run([sys.executable, "-S", "-c", code], check=False).returncode

    with guarded(equal, tmp_path) as run:
        assert equal.submit(spawn, 0).result() == 0
        assert equal.gather(equal.map(spawn, [1, 2], workers=["w0"])) == [0, 0]
    _, first, second = run.tasks.query("prefix == 'spawn'").itertuples()
    assert first.stop <= second.start


def test_an_actors_method_runs_beside_results_that_fill_its_worker(equal, tmp_path):
    class Hungry:
        def eat(self):
            return hold(250, 0)

    with guarded(equal, tmp_path):
        actor = equal.submit(Hungry, actor=True, workers=["w1"]).result()
        assert actor.eat().result() == 1
        wait(held := equal.map(np.full, [40 * MB] * 5, range(5), dtype="u1", workers=["w1"], pure=False))
        assert actor.eat().result() == 1
        del held, actor


@pytest.mark.long
def test_more_than_a_worker_holds_can_be_scattered_to_it_and_gathered(equal, tmp_path):
    with guarded(equal, tmp_path):
        parts = [equal.scatter(np.full(110 * MB, index, np.uint8), workers=["w0"]) for index in range(5)]
        assert [part[-1] for part in equal.gather(parts, direct=False)] == list(range(5))


def test_a_shuffle_whose_tasks_fit_only_a_few_at_a_time_finishes_on_a_worker_that_is_half_full(equal, tmp_path):
    def part(index):
        return pd.DataFrame({name: np.arange(300_000) for name in "kabc"})

    frame = dd.from_map(part, range(20), meta=part(0).iloc[:0]).shuffle("k", shuffle_method="p2p")
    with guarded(equal, tmp_path):
        equal.run(lambda: setattr(sys, "kept", np.ones(230 * MB, np.uint8)), workers=list(equal.nthreads())[:1])
        assert equal.compute(frame.map_partitions(lambda df: df.size).sum()).result() == 24_000_000
        equal.run(lambda: vars(sys).pop("kept", None) is None)


def test_a_shuffles_senders_keep_no_shard_that_they_have_sent(equal, tmp_path):
    def part(index):
        Event("last part").wait(30 * (index == 5))
        return pd.DataFrame({"key": np.arange(500_000), "value": index})

    def senders(dask_worker):
        """The bytes that they have sent, and those that they still refer to."""
        buffers = [run._comm_buffer for run in dask_worker.plugins["shuffle"].shuffle_runs._active_runs.values()]
        shards = [task.get_coro().cr_frame.f_locals.get("shard") for buffer in buffers for task in buffer._tasks]
        return sum(buffer.bytes_written for buffer in buffers), sum(len(shard[1]) for shard in shards if shard)

    with guarded(equal, tmp_path):
        table = dd.from_map(part, range(6), meta=pd.DataFrame({"key": [0], "value": 0}).iloc[:0])
        shuffled = equal.persist(table.shuffle("key", shuffle_method="p2p"))
        until(lambda: (both := np.sum(list(equal.run(senders).values()), axis=0))[0] > 40 * MB and not both[1], 20)
        Event("last part").set()
        assert len(shuffled) == 3_000_000


def test_a_view_that_dask_has_flattened_may_be_collected_in_a_cycle(equal, tmp_path):
    def collect(order):
        view = memoryview(np.arange(6.0).reshape((2, 3), order=order))
        cycle = [view, ensure_memoryview(view)]
        flat = bytes(cycle[1])
        cycle.append(cycle)
        del view, cycle
        gc.collect()
        return flat

    with guarded(equal, tmp_path):
        assert equal.gather(equal.map(collect, "CF")) == [np.arange(6.0).tobytes()] * 2


def test_a_large_task_at_the_head_of_the_queue_is_not_passed_for_long(equal, tmp_path):
    with guarded(equal, tmp_path) as run:
        wait([equal.submit(hold, 30, 0, key="small-first", workers=["w0"]), equal.submit(hold, 200, 0, key="large-0")])
        small = equal.map(hold, [30] * 80, seconds=0.08, key="small", pure=False)
        wait(small[:8], return_when="FIRST_COMPLETED")
        wait([*small, equal.submit(hold, 200, 0, key="large-1", priority=100)])
    start = run.tasks.query("key == 'large-1'")["start"].max()
    assert (run.tasks["start"] > start).sum() > 30


def test_removal_gives_the_workers_back(equal, tmp_path):
    def state(dask_worker):
        wrapped = set(vars(dask_worker)) & {"execute", "gather_dep"}
        return set(dask_worker.plugins), wrapped, "get_process_memory" in vars(dask_worker.monitor)

    def overflows():
        block = np.empty(2000 * MB, np.uint8)
        maps = psutil.Process().memory_maps(grouped=False)
        return any(int(each.addr.split("-")[0], 16) == block.ctypes.data & -4096 and "s" in each.perms for each in maps)

    before = equal.run(state)
    with ballast.record(equal, "dask", store=tmp_path):
        assert set(equal.run(overflows).values()) == {False}
    with guarded(equal, tmp_path):
        assert set(equal.run(overflows).values()) == {True}
    assert equal.run(state) == before
    assert set(equal.run(overflows).values()) == {False}


@pytest.mark.parametrize("limit", ["100MB", pytest.param(0, marks=pytest.mark.long)])
def test_a_worker_that_leaks_more_than_it_may_overflow_hands_over_its_results_and_starts_afresh(limit, tmp_path):
    shape = [{"memory": "300MB", "threads": 2, "count": 2}]
    with cluster_client(shape, **{"ballast.overflow-limit": limit}) as client, guarded(client, tmp_path) as run:
        scattered = client.scatter(list(range(4)))
        assert client.gather(client.map(leak, range(36))) == list(range(36))
        assert client.gather(scattered) == list(range(4))
    assert kinds(run)["renewed"] >= 1
    assert run.tasks["key"].is_unique


def test_two_workers_that_are_full_at_once_hand_over_in_turn_and_keep_their_own_tasks(tmp_path, monkeypatch):
    def fill():
        while process_meter().total_bytes() < 430 * MB:
            leak(0)

    with cluster_client(["400MB", "400MB"], **{"ballast.overflow-limit": "150MB"}) as client:
        before = addresses(client)["w0"]
        scattered = [client.scatter(number, workers=[f"w{number}"]) for number in range(2)]
        with guarded(client, tmp_path) as run:
            client.run(fill)
            # What the scheduler sees just after a task has leaked, until the next heartbeat.
            monkeypatch.setattr(ballast.Worker, "room_alone_bytes", -1)
            assert client.gather([client.submit(abs, -number, workers=[f"w{number}"]) for number in range(2)]) == [0, 1]
            assert client.gather(scattered) == [0, 1]
            assert client.submit(where, workers=[before]).result() == "w0"
    assert kinds(run)["renewed"] == 2


def test_a_leak_that_can_overflow_costs_no_restart(tmp_path):
    with cluster_client(["300MB"]) as client, guarded(client, tmp_path) as run:
        assert client.gather(client.map(leak, range(30))) == list(range(30))
        assert client.submit(lambda: len(sys.leaked)).result() == 30
    assert "renewed" not in kinds(run)


def test_with_spilling_off_a_stream_finishes_and_a_pile_overflows(tmp_path):
    off = {"distributed.worker.memory.target": False, "distributed.worker.memory.spill": False}
    with cluster_client([{"memory": "300MB", "threads": 3, "count": 2}], **off) as client, guarded(client, tmp_path):
        blocks = [dask.delayed(np.full)(60 * MB, index, "u1") for index in range(8)]
        assert client.gather(client.compute([dask.delayed(np.max)(block) for block in blocks])) == list(range(8))
        wait(pile := client.compute(blocks))
        assert client.gather(client.map(np.max, pile)) == list(range(8))


def test_where_nothing_can_overflow_it_is_said_once(tmp_path):
    with (
        cluster_client(["300MB", "300MB"], **{"temporary-directory": "/dev/shm"}) as client,
        guarded(client, tmp_path) as run,
    ):
        assert client.submit(hold, 10, 0).result() == 1
    (detail,) = run.events.query("kind == 'unguarded'")["detail"]
    assert "on tmpfs, which is memory" in detail

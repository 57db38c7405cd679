import asyncio
import gc
import sys
import threading
import time

import numpy as np
import pyarrow as pa
import pytest
from distributed import Client, Event, LocalCluster, wait
from support import cluster_client, hold, kill, set_paused, until, wait_for_restart

import dask_ballast as ballast
from dask_ballast.monitor.memory.peaks import PeakMeter
from dask_ballast.monitor.recording import rows

MB = 1_000_000


@pytest.fixture(scope="module")
def client():
    with cluster_client(["600MB", {"memory": "2GB", "threads": 2}]) as client:
        yield client


def test_a_peak_too_short_to_sample_is_caught(client, tmp_path):
    with ballast.record(client, store=tmp_path) as run:
        for index in range(5):
            client.submit(hold, 150, 0, key=f"spike-{index}", workers=["w1"]).result()
            client.submit(hold, 1, 0, key=f"calm-{index}", workers=["w1"]).result()
    peaks = run.tasks.groupby("prefix")["peak_bytes"]
    assert peaks.min()["spike"] == pytest.approx(150 * MB, rel=0.05)
    assert peaks.max()["calm"] < 5 * MB
    assert not run.tasks["peak_shared"].any()


def test_a_tasks_own_work_is_not_counted_again_as_a_librarys(client, tmp_path):
    def work_then_sleep():
        began = time.thread_time()
        while time.thread_time() < began + 0.4:
            pass
        time.sleep(0.6)

    with ballast.record(client, store=tmp_path) as run:
        client.gather([client.submit(work_then_sleep, pure=False, workers=["w1"]) for _ in range(2)])
    assert run.tasks["cpu_seconds"].tolist() == pytest.approx([0.4, 0.4], abs=0.15)


def test_a_collection_during_a_look_at_the_threads_does_not_freeze_the_worker(tmp_path):
    def linger(phase, _):
        looker = threading.current_thread().name == "ballast-tracer"
        if phase == "start" and (looker or sys._getframe(1).f_code.co_name in ("trigger_profile", "_uncollected")):
            time.sleep(0.02)

    def collect_eagerly():
        gc.freeze()
        gc.callbacks.append(linger)
        gc.set_threshold(3)

    def churn(seconds):
        def nest(depth):
            return depth and nest(depth - 1) + 1

        end = time.monotonic() + seconds
        while (depth := nest(20)) and time.monotonic() < end:
            pass
        return depth

    with cluster_client([{"memory": "1GB", "threads": 4}]) as client:
        with ballast.record(client, "adaptive", store=tmp_path):
            client.run(collect_eagerly)
            assert [each.result(60) for each in client.map(churn, [3] * 4, pure=False)] == [20] * 4
        assert [first for first, *_ in client.run(gc.get_threshold).values()] == [3]


def test_a_reset_does_not_erase_the_peak_of_an_open_span():
    meter = PeakMeter()
    long = meter.open()
    hold(100, 0)
    short = meter.open()
    for span in (short, long):
        meter.close(span)
    assert long.peak_rss_bytes - long.rss_before_bytes > 90 * MB
    assert short.peak_rss_bytes - short.rss_before_bytes < 10 * MB


def test_tasks_that_overlap_say_so(client, tmp_path):
    with ballast.record(client, store=tmp_path) as run:
        wait([client.submit(hold, 50, 0.5, workers=["w1"], pure=False) for _ in range(2)])
    assert list(run.tasks["peak_shared"]) == [True, True]


def test_a_shared_peak_is_the_need_of_the_task_that_took_it(client, tmp_path):
    with ballast.record(client, store=tmp_path) as run:
        done = Event(client=client)
        idler = client.submit(done.wait, key="idler", workers=["w1"])
        wait(client.submit(hold, 900, 0, workers=["w1"]))
        done.set()
        wait(idler)
    tasks = run.tasks.set_index("prefix")
    assert tasks["peak_bytes"].min() > 500 * MB
    assert tasks["need_bytes"]["idler"] < 200 * MB < 700 * MB < tasks["need_bytes"]["hold"]


def test_alike_tasks_that_follow_one_another_on_two_threads_each_show_their_whole_need(client, tmp_path):
    with ballast.record(client, store=tmp_path) as run:
        wait(client.map(hold, [200] * 10, [0.2, 0.4, *[0.4] * 8], workers=["w1"], pure=False))
    assert run.tasks["need_bytes"].median() == pytest.approx(200 * MB, rel=0.25)


def test_a_peak_that_arrow_hides_still_counts_as_need(client, tmp_path):
    def arrow():
        return len(pa.repeat(1, 20_000_000))

    with ballast.record(client, store=tmp_path) as run:
        for _ in range(3):
            client.submit(arrow, workers=["w1"], pure=False).result()
    assert run.tasks["need_bytes"].min() > 150 * MB


@pytest.mark.long
def test_every_attempt_has_a_row(client, tmp_path):
    async def later():
        await asyncio.sleep(0)

    with ballast.record(client, store=tmp_path) as run:
        wait(client.submit(lambda: 1 / 0, key="bad", retries=1))
        wait([client.submit(later, key="async"), *client.map(abs, range(3000))])
        cancelled = client.submit(time.sleep, 0.4, key="cancelled", workers=["w0"])
        until(lambda: any(client.run(lambda dask_worker: bool(dask_worker.active_keys)).values()))
        cancelled.cancel()
        client.submit(np.zeros, 1000, key=("block", 0), workers=["w0"]).result()
    tasks = run.tasks.set_index("key")
    assert len(tasks) == 3005
    assert tasks.loc["bad", ["attempt", "status"]].to_numpy().tolist() == [[1, "error"], [2, "error"]]
    assert tasks.loc["('block', 0)", ["prefix", "output_bytes"]].tolist() == ["block", 8000]
    assert tasks.loc["cancelled", "stop"] - tasks.loc["cancelled", "start"] >= 0.4


def test_samples_show_memory_spill_and_cpu_and_are_stored_while_the_run_goes_on(client, tmp_path):
    with ballast.record(client, store=tmp_path) as run:
        blocks = client.map(lambda seed: np.random.default_rng(seed).random(5_000_000), range(12), workers=["w0"])
        wait(blocks)
        until(lambda: run.samples["spilled_bytes"].max() > 0)
        assert ballast.open_store(tmp_path).runs["status"].tolist() == ["running"]
    samples = run.samples.query("worker == 'w0'")
    last = samples.iloc[-1]
    assert last["managed_bytes"] + last["spilled_bytes"] == pytest.approx(480 * MB, rel=0.01)
    assert last["rss_bytes"] > last["managed_bytes"]
    assert samples["cpu_percent"].max() > 20
    assert samples["time"].diff().median() == pytest.approx(0.1, abs=0.03)
    assert run.info["figures"]["spilled_bytes"] >= last["spilled_bytes"]


def test_a_worker_is_the_same_across_a_pause_and_a_restart(client, tmp_path):
    with ballast.record(client, store=tmp_path) as run:
        client.submit(np.ones, 1_000_000, workers=["w0"]).result()
        for paused, kind in ((True, "paused"), (False, "resumed")):
            set_paused(client, "w0", paused)
            until(lambda kind=kind: kind in set(run.events["kind"]))
        wait_for_restart(client, "w0", kill(client, "w0"))
        client.submit(abs, 1, workers=["w0"], key="afterwards").result()
    kinds = run.events.query("worker == 'w0' and kind != 'recovered'")["kind"]
    assert kinds.tolist() == ["joined", "paused", "resumed", "crash", "joined"]
    assert run.workers.query("worker == 'w0'")["incarnation"].tolist() == [0, 1]
    sent = run.samples.query("worker == 'w0'")["sent_bytes"]
    assert sent.is_monotonic_increasing
    assert sent.iloc[-1] > 8 * MB
    assert "afterwards" in set(run.tasks["key"])


def test_a_restart_on_request_is_no_death(client, tmp_path):
    with ballast.record(client, store=tmp_path) as run:
        client.restart()
    assert run.info["figures"]["worker_deaths"] == 0
    assert len(run.workers) == 4


def test_what_cannot_be_measured_is_null(tmp_path):
    with (
        LocalCluster(processes=False, n_workers=2, dashboard_address="127.0.0.1:0") as cluster,
        Client(cluster) as client,
        ballast.record(client, "adaptive", store=tmp_path) as run,
    ):
        assert client.submit(sum, client.map(abs, range(5))).result() == 10
    assert len(run.tasks) == 6
    assert run.samples["sent_bytes"].isna().all()
    assert ballast.open_store(tmp_path).runs["network_bytes"].isna().all()


def test_rows_that_nobody_fetches_are_dropped_aloud(monkeypatch):
    monkeypatch.setattr(rows, "MAX_WAITING_ROWS", 3)
    buffer = rows.RowBuilder(0.0)
    for _ in range(5):
        buffer.transfer(1.0, "w0", "w1", 10)
    *transfers, event = buffer.take()
    assert len(transfers) == 3
    assert "2 rows were dropped" in event.detail


def test_finished_recordings_are_not_kept_alive_by_the_scheduler(client, tmp_path):
    def alive():
        gc.collect()
        return sum(type(each).__name__ in ("Recorder", "Dispatcher") for each in gc.get_objects())

    counts = []
    for _ in range(4):
        with ballast.record(client, "adaptive", store=tmp_path):
            assert client.submit(abs, -1, pure=False).result() == 1
        counts.append(alive())
    assert counts[-1] < counts[0] + 3


@pytest.mark.parametrize(("stall_seconds", "ahead_seconds"), [(2, 0), (0, 3600)])
def test_a_slow_heartbeat_moves_no_time_and_another_clock_does(tmp_path, stall_seconds, ahead_seconds):
    async def last_heartbeat(dask_worker):
        dask_worker.periodic_callbacks["heartbeat"].stop()
        await dask_worker.heartbeat()
        return dask_worker.scheduler_delay

    with cluster_client("500MB") as client:
        handlers = client.cluster.scheduler.handlers
        usual = handlers["heartbeat_worker"]

        async def heartbeat(**message):
            await asyncio.sleep(stall_seconds)
            answer = usual(**message)
            return answer | {"time": answer["time"] + ahead_seconds}

        handlers["heartbeat_worker"] = heartbeat
        assert min(client.run(last_heartbeat).values()) > 0.5
        with ballast.record(client, store=tmp_path) as run:
            client.submit(int).result()
    assert 0 < run.tasks["stop"].max() - ahead_seconds + 0.4 < run.info["figures"]["seconds"] + 0.8

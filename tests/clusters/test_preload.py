"""A stock scheduler with the preload, whose workers cannot import the heavy libraries."""

import time
import urllib.request

import dask
import numpy as np
import pytest
from distributed import Client, wait
from prometheus_client.parser import text_string_to_metric_families
from support import kill, stock_cluster, until

import dask_ballast as ballast

LIGHT = "import sys\nsys.modules.update(dict.fromkeys(['numba', 'scipy', 'bokeh', 'pandas', 'pyarrow', 'pydantic']))"


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stock")
    (folder / "light.py").write_text(LIGHT)
    light = ("--preload", folder / "light.py", "--preload-nanny", folder / "light.py")
    settings = {"record": True, "store": folder / "runs", "name": "everyone"}
    with stock_cluster(folder, "400MB", "400MB", threads=2, worker_options=light, **settings) as scheduler:
        scheduler.store = folder / "runs"
        yield scheduler


def metrics(scheduler):
    with urllib.request.urlopen(scheduler.pages + "metrics") as answer:
        families = list(text_string_to_metric_families(answer.read().decode()))
    samples = [sample for family in families if family.name.startswith("dask_ballast_") for sample in family.samples]
    return {(it.name.removeprefix("dask_ballast_"), *it.labels.values()): it.value for it in samples}


def ended_runs(scheduler, count):
    def look():
        runs = ballast.open_store(scheduler.store).runs
        return runs["status"].tolist() == ["ok"] * count and runs["run_id"].tolist()

    return [ballast.open_store(scheduler.store).run(run_id) for run_id in until(look)]


def test_a_plain_clients_work_is_recorded_and_the_metrics_agree_with_the_store(scheduler):
    def hungry(index):
        block = np.ones(200_000_000, np.uint8)
        time.sleep(0.4)
        return int(block[0])

    before = metrics(scheduler)
    with Client(scheduler.address) as client:
        futures = client.map(hungry, range(8))
        until(lambda: (now := metrics(scheduler))["waiting_tasks", "room"] and now["worker_promised_bytes", "w0"] > 1e8)
        assert client.gather(futures) == [1] * 8
        assert client.submit(lambda: int(np.ones(450_000_000, np.uint8).min())).result() == 1
        block = client.submit(np.ones, 50_000_000, "u1", workers=["w0"])
        assert client.submit(len, block, workers=["w1"]).result() == 50_000_000
        until(lambda: metrics(scheduler)["worker_sent_bytes_total", "w0"] > 5e7)
        kill(client, "w1")
        until(lambda: metrics(scheduler)["deaths_total", "crash"])
        client.wait_for_workers(2)
        # What died with it is computed again, and would run on into the next test.
        assert client.gather(futures) == [1] * 8
    (run,) = ended_runs(scheduler, 1)
    after = metrics(scheduler)
    assert (run.info["experiment"], run.info["strategy"]) == ("everyone", "adaptive")
    assert run.tasks.query("prefix == 'hungry' and status == 'ok'")["key"].nunique() == 8
    assert after["overflows_total",] == (run.tasks["overflow_bytes"] > 0).sum() > 0
    assert after["overflow_seconds_total",] == pytest.approx(run.tasks["overflow_seconds"].sum())
    assert sum(count for (name, *_), count in after.items() if name == "deaths_total") == 1
    assert run.info["figures"]["worker_deaths"] == 1
    sent = after["worker_sent_bytes_total", "w0"] - before["worker_sent_bytes_total", "w0"]
    assert sent == pytest.approx(run.samples.query("worker == 'w0'")["sent_bytes"].max(), rel=0.01)


def test_it_misses_nothing_of_a_clients_own_recording_and_usage_counts_that_once(scheduler):
    store = ballast.open_store(scheduler.store)
    earlier = len(store.runs.query("status == 'ok'"))
    with dask.config.set({"ballast.user": "inside"}), Client(scheduler.address) as client:
        with ballast.record(client, "round-robin", store=scheduler.store) as own:
            for index in range(4):
                client.submit(abs, index).result()
            with pytest.raises(ballast.BallastError, match="recorded already"), ballast.record(client):
                pass
        wait(client.submit(len, "after"))
    # A task of an earlier client may still have been running.
    first, second, *rest = own.tasks.query("prefix == 'abs'")["worker"]
    assert first != second
    assert rest == [first, second]
    site = ended_runs(scheduler, earlier + 2)[-2]
    assert (site.info["strategy"], site.tasks["prefix"].tolist()) == ("adaptive", ["abs"] * 4 + ["len"])
    assert store.usage().set_index("user").loc["inside", "tasks"] == 5
    assert metrics(scheduler)["user_tasks_total", "inside"] == 5


def test_a_scheduler_that_is_ended_completes_its_run(scheduler):
    with Client(scheduler.address) as client:
        wait(client.submit(len, "last"))
        scheduler.terminate()
        scheduler.wait(30)
        client.close(timeout=1)
    run = ballast.open_store(scheduler.store).run("latest")
    assert (run.status, run.tasks["prefix"].tolist()) == ("ok", ["len"])

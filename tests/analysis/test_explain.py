import os
import re
import sys
import time

import numpy as np
import pytest
from distributed import KilledWorker, get_worker, wait
from support import addresses, cluster_client, hold, until

import dask_ballast as ballast

NO_RETRIES = {"distributed.scheduler.allowed-failures": 0}


def findings(run):
    return {finding.kind: finding.text for finding in run.explain().findings}


def test_the_hog_is_named_among_harmless_tasks_even_between_two_samples(tmp_path):
    with cluster_client(["300MB"], **NO_RETRIES) as client:
        kept = client.submit(np.ones, 2_000_000, key="kept")
        wait(kept)
        with (
            pytest.raises(KilledWorker) as caught,
            ballast.record(client, store=tmp_path, interval=60) as run,
        ):
            harmless = [client.submit(time.sleep, 0.01, key=f"harmless-{i}", workers="w0") for i in range(25)]
            hog = client.submit(hold, 500, 5, key="hog", workers="w0")
            harmless += [client.submit(time.sleep, 0.01, key=f"harmless-{i}", workers="w0") for i in range(25, 50)]
            hog.result()
    (death,) = run.explain().deaths
    assert (death.worker, death.cause, death.task, death.candidates) == ("w0", "memory-kill", "hog", [])
    assert death.largest_results == [("kept", 16_000_000)]
    assert run.samples["rss_bytes"].max() < 200e6
    assert run.tasks.query("status == 'lost'")["key"].tolist() == ["hog"]
    assert "Running: hog" in caught.value.__notes__[0]
    assert "harmless" not in caught.value.__notes__[0]


def test_a_crash_a_retirement_and_a_crowd_each_get_their_own_verdict(tmp_path):
    shape = ["500MB", "500MB", {"memory": "400MB", "threads": 2}]
    with cluster_client(shape, **NO_RETRIES) as client, ballast.record(client, store=tmp_path) as run:
        wait(client.submit(os._exit, 3, key="<b>quitter", workers="w0"))
        client.retire_workers([addresses(client)["w1"]])
        wait([client.submit(hold, 200, 5, key=f"crowd-{index}", workers="w2") for index in range(2)])
    crash, retirement, crowd = run.explain().deaths
    assert (crash.cause, crash.exit_code, crash.task) == ("crash", 3, "<b>quitter")
    assert (retirement.worker, retirement.cause, retirement.task) == ("w1", "retired", None)
    assert (crowd.cause, crowd.task, sorted(crowd.candidates)) == (
        "memory-kill",
        None,
        ["crowd-0", "crowd-1"],
    )
    assert "candidates" in crowd.running
    assert run.info["figures"]["worker_deaths"] == 2
    assert "&lt;b&gt;quitter" in run._repr_html_()


def test_a_task_that_calls_exit_and_an_actor_that_grows_are_named(tmp_path):
    class Hoarder:
        def grow(self):
            return hold(500, 5)

    with cluster_client(["400MB", "400MB"], **NO_RETRIES) as client, ballast.record(client, store=tmp_path) as run:
        wait(client.submit(sys.exit, 3, key="quitter", workers="w0"))
        hoarder = client.submit(Hoarder, actor=True, key="hoarder", workers="w1").result()
        hoarder.grow()
        until(lambda: len(run.explain().deaths) == 2)
    quitter, actor = run.explain().deaths
    assert (quitter.cause, quitter.task) == ("crash", "quitter")
    assert actor.cause == "memory-kill"
    assert "hoarder" in actor.running


def test_a_leak_an_idle_worker_and_a_straggler_are_found_and_a_healthy_run_has_none(unequal, tmp_path):
    def leak(index):
        get_worker().__dict__.setdefault("leaked", []).append(np.ones(10_000_000, np.uint8))
        time.sleep(0.7 if index == 10 else 0.1)

    with ballast.record(unequal, store=tmp_path) as healthy:
        wait(unequal.map(hold, [40] * 40, seconds=0.12, pure=False))
    with ballast.record(unequal, store=tmp_path) as sick:
        wait(unequal.map(leak, range(40), workers=["w3"]))
    assert findings(healthy).keys() == {"hungry"}
    assert re.search(r"hold \((39|4[0-2])", findings(healthy)["hungry"])
    found = findings(sick)
    assert "on w3," in found["growth"]
    assert "w0, w1, w2" in found["idle"]
    assert "leak" in found["skew"]


def test_time_lost_to_spilling_and_pauses_is_told(unequal, tmp_path):
    with ballast.record(unequal, store=tmp_path) as run:
        blocks = unequal.map(lambda seed: np.random.default_rng(seed).random(2_500_000), range(16), workers=["w0"])
        wait([*blocks, unequal.submit(hold, 265, 0.6, workers=["w1"])])
        until(lambda: "resumed" in set(run.events["kind"]))
    assert "w0 wrote most" in findings(run)["spill"]
    assert "w1" in findings(run)["pause"]

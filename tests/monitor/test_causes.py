"""Each way of losing a worker gets its own cause."""

import errno
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import pytest
from distributed import Client, LocalCluster
from support import cluster_client, hold, started, until

import dask_ballast as ballast

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


def running(client):
    until(lambda: any(client.run(lambda dask_worker: bool(dask_worker.active_threads)).values()))


def test_a_frozen_worker_is_a_death_and_a_full_scratch_disk_is_none(tmp_path):
    def fill_disk():
        def full(path, content):
            raise OSError(errno.ENOSPC, "No space left on device")

        Path.write_bytes = full

    with cluster_client(["400MB"]) as client:
        client.run(fill_disk)
        with ballast.record(client, store=tmp_path) as run:
            (pid,) = client.run(os.getpid).values()
            assert client.submit(abs, -1).result() == 1
            os.kill(pid, signal.SIGSTOP)
            scheduler = client.cluster.scheduler
            (worker,) = scheduler.workers.values()

            def overdue():
                worker.last_seen = 0
                return scheduler.check_worker_ttl()

            client.cluster.loop.add_callback(overdue)
            until(lambda: any(event["action"] == "worker-ttl-timed-out" for _, event in client.get_events("scheduler")))
            os.kill(pid, signal.SIGKILL)  # as its nanny would after four seconds
            until(lambda: run.explain().deaths)
    assert [death.cause for death in run.explain().deaths] == ["frozen"]
    assert run.info["figures"]["worker_deaths"] == 1


@pytest.fixture(scope="module")
def client():
    with LocalCluster(n_workers=0, silence_logs=50, **LOOPBACK) as cluster, Client(cluster) as client:
        cluster.scheduler.allowed_failures = 0
        yield client


def worker_of(client, folder, *options):
    command = (sys.executable, "-m", "distributed.cli.dask_worker", client.scheduler.address, "--nthreads", 1)
    options = ("--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--local-directory", folder, *options)
    tests = {"PYTHONPATH": str(Path(__file__).parents[1])}
    return started(*command, *options, stderr=subprocess.DEVNULL, env=os.environ | tests)


def test_a_contact_address_keeps_the_cause_and_a_time_limit_is_no_mystery(client, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    addresses = ("--listen-address", f"tcp://127.0.0.1:{port}", "--contact-address", f"tcp://localhost:{port}")
    with worker_of(client, tmp_path, "--memory-limit", "300MB", *addresses) as process:
        client.wait_for_workers(1)
        with ballast.record(client, store=tmp_path) as run:
            client.submit(hold, 400, 30, key="hog").exception()
            until(lambda: len(run.workers) == 2)
            sleeper = client.submit(time.sleep, 60, key="sleeper")
            running(client)
            process.terminate()
            until(lambda: len(run.explain().deaths) == 2)
    memory, limit = run.explain().deaths
    assert (memory.cause, memory.task) == ("memory-kill", "hog")
    assert "killed by its nanny at" in memory.verdict
    assert (limit.cause, limit.task) == ("terminated", sleeper.key)
    assert "time limit" in limit.advice


def test_a_kill_that_takes_the_nanny_too_points_at_memory(client, tmp_path):
    with worker_of(client, tmp_path, "--memory-limit", "2GB", "--host", "127.0.0.1") as process:
        client.wait_for_workers(1)
        with ballast.record(client, store=tmp_path) as run:
            hog = client.submit(hold, 300, 60, key="swelling")
            until(lambda: run.samples["rss_bytes"].max() > 300e6)
            os.killpg(process.pid, signal.SIGKILL)
    (death,) = run.explain().deaths
    assert "probably for its memory" in death.verdict
    assert (death.candidates, death.places[0].guessed) == ([hog.key], True)
    assert "nanny" not in death.advice


SCRIPT = """
import pathlib, sys, time
from distributed import Client

client = Client(n_workers=1, threads_per_worker=3, memory_limit="600MB")
client.submit(lambda: (pathlib.Path("begun").touch(), time.sleep(60))).result()
"""


def test_a_signal_to_all_of_exec_is_an_interruption_and_the_run_can_be_recognised(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = (sys.executable, "-m", "dask_ballast.cli", "exec", "script.py", "--name", "nightly")
    with started(*command, "--", "2020", "--token", "abc", cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        until((tmp_path / "begun").exists, 120)
        family = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal.SIGTERM)
        said = process.communicate(timeout=60)[1]
        until(lambda: not any(child.is_running() and child.status() != "zombie" for child in family))
    run = ballast.open_store(tmp_path / "ballast-runs").run("latest")
    assert (process.returncode, run.status, run.info["figures"]["worker_deaths"]) == (130, "interrupted", 0)
    assert "Traceback" not in said
    assert "worker-status" not in said
    assert (run.info["experiment"], run.info["settings"]["arguments"]) == ("nightly", ["2020", "--token", "***"])
    assert run.workers[["threads", "memory_limit_bytes"]].iloc[0].tolist() == [3, 600_000_000]


def test_a_misspelt_option_is_refused_before_any_worker_starts():
    with pytest.raises(ballast.BallastError, match="did you mean 'resources'"):
        ballast.local_cluster("400MB", resorces={})


def test_ctrl_c_while_workers_start_prints_no_traceback(tmp_path):
    def spawned():
        with suppress(psutil.Error):
            return any("spawn_main" in " ".join(each.cmdline()) for each in psutil.Process(process.pid).children())

    (tmp_path / "script.py").write_text(SCRIPT)
    command = (sys.executable, "-m", "dask_ballast.cli", "exec", "script.py")
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with started(*command, cwd=tmp_path, stderr=subprocess.PIPE, text=True, preexec_fn=heed) as process:
        until(spawned, 120)
        os.killpg(process.pid, signal.SIGINT)
        said = process.communicate(timeout=120)[1]
    assert (process.returncode, said.strip()) == (130, "ballast: interrupted")

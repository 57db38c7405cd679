"""What goes wrong around a run harms no job and no other run."""

import json
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing

import psutil
import pytest
from distributed import Client
from support import cli, cluster_client, started, until, write_experiment

import dask_ballast as ballast
from dask_ballast.clusters import recording
from dask_ballast.experiments.definition.files import read_experiment
from dask_ballast.experiments.runner import Runner
from dask_ballast.store.schema import RunInfo
from dask_ballast.store.tables import SampleRow
from dask_ballast.store.writer import RunWriter

# Its second call hangs.
JOB = """
import time
from pathlib import Path

def job(client):
    calls = Path(__file__).with_name("calls")
    calls.write_text(count := (calls.read_text() if calls.exists() else "") + "x")
    client.submit(time.sleep, 600 * (count == "xx")).result()
"""
BALLAST = (sys.executable, "-m", "dask_ballast.cli")


@pytest.mark.long
def test_a_killed_runner_leaves_no_worker_and_resume_does_only_what_is_missing(tmp_path):
    file, store = write_experiment(tmp_path, JOB, "repeats = 2"), ballast.open_store(tmp_path / "ballast-runs")
    with started(*BALLAST, "run", file, cwd=tmp_path, stderr=subprocess.DEVNULL) as runner:
        until(lambda: (tmp_path / "calls").exists() and (tmp_path / "calls").read_text() == "xx", 90)
        cut = store.run(store.runs["run_id"].iloc[-1])
        written = until(lambda: len(cut.samples))
        children = psutil.Process(runner.pid).children(recursive=True)
        runner.send_signal(signal.SIGKILL)
        runner.wait()
        until(lambda: not [each for each in children if each.is_running() and each.status() != "zombie"])
    assert store.runs["status"].tolist() == ["ok", "interrupted"]
    assert len(cut.samples) >= written
    assert cli("run", file, "--resume", cwd=tmp_path).returncode == 0
    assert store.runs[["status", "repeat"]].to_numpy().tolist() == [["ok", 1], ["interrupted", 2], ["ok", 2]]

    from dask_ballast.experiments.series import resumed

    assert len(resumed(read_experiment(file), store.path).done) == 2
    write_experiment(tmp_path, JOB + "# edited", "repeats = 2")
    changed = resumed(read_experiment(file), store.path)
    assert (changed.done, changed.outdated) == ({}, 2)


def test_a_lost_scheduler_is_named_and_its_run_is_done_again(tmp_path):
    command = ("scheduler", "--host", "127.0.0.1", "--port", 0, "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    dask, shared = (sys.executable, "-m", "dask"), ("--scheduler-file", tmp_path / "scheduler.json")
    (tmp_path / "calls").write_text("x")
    file = write_experiment(tmp_path, JOB, "repeats = 2", 'scheduler_file = "scheduler.json"')
    quiet = {"stderr": subprocess.DEVNULL, "cwd": tmp_path}
    with (
        started(*dask, *command, *shared, **quiet) as scheduler,
        started(
            *dask,
            "worker",
            "--host",
            "127.0.0.1",
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
            *shared,
            **quiet,
        ),
    ):
        until(lambda: shared[1].exists() and shared[1].read_text(), 60)
        with started(*BALLAST, "run", file, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as runner:
            until(lambda: (tmp_path / "calls").read_text() == "xx", 90)
            scheduler.kill()
            said = runner.communicate()[1]
    assert runner.returncode == 2
    assert "the connection to the scheduler was lost" in said
    assert "Traceback" not in said
    run = ballast.open_store(tmp_path / "ballast-runs").run("latest")
    assert (run.status, run.info["cut_short"]) == ("failed", True)


@pytest.fixture(scope="module")
def client():
    with cluster_client(["400MB"]) as client:
        yield client


def test_a_full_disk_never_kills_the_job_and_the_run_says_what_is_missing(client, tmp_path, monkeypatch):
    class Cramped(RunWriter):
        def __init__(self, *args, **meta):
            super().__init__(*args, **meta)
            self._db.execute("PRAGMA max_page_count = 1")  # SQLite's own "disk is full", from its present size on

    with ballast.record(client, store=tmp_path) as earlier:
        pass
    monkeypatch.setattr(recording, "RunWriter", Cramped)
    with ballast.record(client, store=tmp_path) as run:
        assert sum(client.gather(client.map(abs, range(300)))) == 44_850
    assert (earlier.status, run.status) == ("ok", "ok")
    assert "full" in run.events.set_index("kind").loc["missing-data", "detail"]
    assert run.info["figures"]["peak_memory_bytes"] is None


def test_a_run_that_times_out_on_a_borrowed_cluster_leaves_other_clients_alone(client, tmp_path):
    job = "import time\ndef job(client):\n    while True:\n        time.sleep(0.05)\n"
    head, cluster = 'timeout = "1s"\nstrategy = "round-robin"', f'address = "{client.scheduler.address}"'
    experiment = read_experiment(write_experiment(tmp_path, job, head, cluster))
    theirs, workers = client.scatter(7), set(client.nthreads())
    with closing(Runner(experiment, tmp_path / "runs")) as runner:
        assert runner.run(experiment.variants[0], 1).status == "timeout"
    assert (theirs.result(), set(client.nthreads())) == (7, workers)
    assert not [name for name in client.cluster.scheduler.plugins if "ballast" in name]


def test_a_run_ends_on_time_when_every_worker_is_paused(tmp_path):
    job = "import time\ndef job(client):\n    while True:\n        client.submit(abs, 1, pure=False).result()\n"
    head = 'timeout = "4s"\nstrategy = "adaptive"\nfaults = [{ kind = "pause", worker = "w0", at = "0s" }]'
    experiment = read_experiment(write_experiment(tmp_path, job, head))
    with closing(Runner(experiment, tmp_path / "runs")) as runner:
        run = runner.run(experiment.variants[0], 1)
    assert run.status == "timeout"
    assert {"fault", "paused"} <= set(run.events["kind"])


def test_a_cluster_class_is_started_by_name_and_its_options_are_not_stored(tmp_path):
    cluster = (
        'class = "distributed.LocalCluster"\nscale = 1\n[cluster.options]\nn_workers = 0\nname = "s3cret"\n'
        'host = "127.0.0.1"\ndashboard_address = "127.0.0.1:0"\nsilence_logs = 50'
    )
    job = "def job(client):\n    return client.submit(abs, -4).result()\n"
    experiment = read_experiment(write_experiment(tmp_path, job, cluster=cluster))
    with closing(Runner(experiment, tmp_path / "runs")) as runner:
        run = runner.run(experiment.variants[0], 1)
    assert run.result["value"].tolist() == [4]
    assert b"s3cret" not in run.path.read_bytes()


def test_a_cluster_under_tls_is_joined_and_measured(tmp_path):
    import trustme
    from distributed import LocalCluster, Security

    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca := str(tmp_path / "ca.pem"))
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(cert := str(tmp_path / "cert.pem"))
    files = {f"tls_{role}_{part}": cert for role in ("client", "scheduler", "worker") for part in ("cert", "key")}
    security = Security(require_encryption=True, tls_ca_file=ca, **files)
    job = (
        "def job(client):\n    block = client.submit(bytes, 10**7, workers=[0])\n"
        "    return client.submit(len, block, workers=[1]).result()\n"
    )
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tls://", "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, security=security, **options) as cluster, Client(cluster):
        keys = f'address = "{cluster.scheduler_address}"\ntls = {{ ca_file = "ca.pem", cert = "cert.pem" }}'
        experiment = read_experiment(write_experiment(tmp_path, job, cluster=keys))
        with closing(Runner(experiment, tmp_path / "runs")) as runner:
            run = runner.run(experiment.variants[0], 1)
    assert run.info["figures"]["network_bytes"] == pytest.approx(10**7, rel=0.02)


def test_two_writers_and_a_reader_share_a_store_with_a_damaged_and_a_newer_file(tmp_path):
    for name in ("damaged", "newer"):
        writer = RunWriter(tmp_path, RunInfo(experiment=name, strategy="dask", settings={}))
        recording.conclude(writer, "ok", 1.0)
        if name == "damaged":
            writer.path.write_bytes(writer.path.read_bytes()[:5000])
        else:
            with closing(sqlite3.connect(writer.path)) as db:
                db.execute("PRAGMA user_version = 99")

    def write(name):
        writer = RunWriter(tmp_path, RunInfo(experiment=name, strategy="dask", settings={}))
        for at in range(60):
            writer.append([SampleRow(at, "w0", 1, 0, 0, 0.0, 0, 0, 0, 0.0, None)])
            time.sleep(0.005)
        recording.conclude(writer, "ok", 1.0)

    writers, store = [threading.Thread(target=write, args=(name,)) for name in "ab"], ballast.open_store(tmp_path)
    with pytest.warns(UserWarning, match="cannot be read|has format 99"):
        for each in writers:
            each.start()
        while any(each.is_alive() for each in writers):
            for run_id in store.runs["run_id"]:
                times = store.run(run_id).samples["time"].tolist()
                assert times == list(range(len(times)))
    listed = cli("runs", "--json", "--store", tmp_path)
    assert sorted((run["experiment"], run["status"]) for run in json.loads(listed.stdout)) == [("a", "ok"), ("b", "ok")]
    assert "upgrade dask-ballast" in listed.stderr
    assert "restore or delete" in listed.stderr

"""One experiment on Dask's own local cluster, under a real SLURM, and over a real sshd.

CI runs the first on the lowest and the newest versions too.
"""

import json
import os
import sys
import time

import dask
import psutil
import pytest
from distributed import Client
from services import said, slurm, sshd
from support import cli, until, write_experiment

import dask_ballast as ballast

# One worker retires, and one ends as ENDING says. The hungry tasks fit only the worker that stays.
JOB = """
import os, signal, subprocess, time
import dask.array as da, dask.dataframe as dd, numpy as np, pandas as pd

def hungry(index):
    return int(np.ones(MEGABYTES * 10**6, np.uint8).sum())

def job(client):
    total = sum(client.gather(client.map(hungry, range(3))))
    table = dd.from_pandas(pd.DataFrame({"key": np.arange(9000) % 50, "value": 1}), npartitions=6)
    total += int(table.shuffle("key")["value"].cumsum().max().compute() + da.ones(1000, chunks=100).sum().compute())
    workers = client.scheduler_info(n_workers=-1)["workers"]
    retiring, ending, _ = sorted(workers, key=lambda at: workers[at]["memory_limit"])
    client.retire_workers([retiring])
    ENDING
    while ending in client.nthreads():
        time.sleep(0.1)
    return total
"""
SIGNAL = "os.kill(client.run(os.getpid)[ending], signal.SIGTERM)"
TIME_LIMIT = """number = client.run(os.getenv, "SLURM_JOB_ID")[ending]
    subprocess.run(["scontrol", "update", f"JobId={number}", "EndTime=now+2"], check=True)"""
LOOPBACK = 'host = "127.0.0.1", dashboard_address = "127.0.0.1:0"'


def run_on(cluster, folder, megabytes, ending=SIGNAL):
    job = JOB.replace("MEGABYTES", str(megabytes)).replace("ENDING", ending)
    done = cli("run", write_experiment(folder, job, 'strategy = "adaptive"\ntimeout = "2m"', cluster), cwd=folder)
    assert done.returncode == 0, done.stderr + done.stdout
    run = ballast.open_store(folder / "ballast-runs").run("latest")
    assert run.result["value"].tolist() == [3 * megabytes * 10**6 + 10_000]
    assert [death.cause for death in run.explain().deaths] == ["retired", "terminated"]
    assert "np.ones(" in run.lines.loc[:1, "text"].sum()
    return run


def test_a_class_with_two_kinds_of_worker(tmp_path):
    cluster = f"""class = "distributed.LocalCluster"
        options = {{ n_workers = 0, threads_per_worker = 2, memory_limit = "500MB", {LOOPBACK} }}
        scale = 2
        kinds = [{{ scale = 1, options = {{ memory_limit = "1200MB" }} }}]"""
    run = run_on(cluster, tmp_path, 600)
    assert sorted(run.workers.drop_duplicates("worker")["memory_limit_bytes"]) == [500e6, 500e6, 1200e6]


@pytest.mark.long
def test_a_class_without_scale_gets_one_worker(tmp_path):
    cluster = f'class = "distributed.LocalCluster"\nwait = "60s"\noptions = {{ n_workers = 0, {LOOPBACK} }}'
    done = cli(
        "run", write_experiment(tmp_path, "def job(client): return len(client.nthreads())", "", cluster), cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    assert ballast.open_store(tmp_path / "ballast-runs").run("latest").result["value"].tolist() == [1]


@pytest.mark.long
def test_over_ssh(tmp_path):
    with sshd(tmp_path) as connection:
        connect = ", ".join(f"{name} = {json.dumps(value)}" for name, value in connection.items())
        cluster = f"""class = "distributed.SSHCluster"
            [cluster.options]
            hosts = {json.dumps(["127.0.0.1"] * 4)}
            remote_python = {json.dumps(sys.executable)}
            connect_options = {{ {connect} }}
            scheduler_options = {{ port = 0, {LOOPBACK} }}
            worker_options = {{ nthreads = 2, memory_limit = "900MB", {LOOPBACK} }}"""
        assert len(run_on(cluster, tmp_path, 500).workers.drop_duplicates("worker")) == 3


@pytest.fixture(scope="module")
def batch_options(tmp_path_factory):
    with slurm(folder := tmp_path_factory.mktemp("slurm")):
        yield {
            "cores": 1,
            "memory": "500MB",
            "walltime": "00:05:00",
            "log_directory": str(folder),
            "local_directory": str(folder),
            "worker_extra_args": ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"],
        }


@pytest.mark.long
def test_under_slurm_with_two_kinds_of_job_and_a_time_limit(batch_options, tmp_path):
    options = ", ".join(f"{name} = {json.dumps(value)}" for name, value in batch_options.items())
    cluster = f"""class = "dask_jobqueue.SLURMCluster"
        options = {{ {options}, scheduler_options = {{ {LOOPBACK} }} }}
        scale = 2
        kinds = [{{ scale = 1, options = {{ memory = "1200MB" }} }}]"""
    run = run_on(cluster, tmp_path, 600, TIME_LIMIT)
    assert "time limit" in str(run.explain())
    assert "TIMEOUT" in said("squeue", "--states=all", "--format=%T")
    until(lambda: not said("squeue", "--noheader"))


@pytest.mark.long
def test_under_slurm_a_task_waits_for_the_large_job_that_it_asked_for(batch_options, tmp_path):
    from dask_jobqueue import SLURMCluster

    where = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    late = {"memory": "1200MB", "job_extra_directives": ["--begin=now+5"]}
    with (
        dask.config.set({"ballast.worker-wait": "0s", "ballast.overflow-limit": 0}),
        SLURMCluster(**batch_options, scheduler_options=where) as cluster,
        Client(cluster) as client,
    ):
        cluster.adapt(Adaptive=ballast.ByMemory, kinds=[late], maximum=2, interval="500ms")
        with ballast.record(client, "adaptive", store=tmp_path) as run:
            with dask.annotate(memory="600MB"):
                future = client.submit(eval, "len(b'x' * (600 * 10**6 + 0 * id(0)))")
            assert future.result(90) == 600 * 10**6
            del future  # a worker that holds a result is not retired
            until(lambda: not client.nthreads(), 60)
    assert (run.workers["memory_limit_bytes"] / 1e8).round().tolist() == [5, 12]
    assert [death.cause for death in run.explain().deaths] == ["retired"] * 2


@pytest.mark.long
def test_under_slurm_a_runs_cpu_time_and_peak_are_the_kernels(batch_options, tmp_path):
    from dask_jobqueue import SLURMCluster

    def work(megabytes):
        block, until = bytearray(b"x") * (megabytes * 10**6), time.thread_time() + 1
        while time.thread_time() < until:
            pass
        return len(block)

    def cpu_seconds():
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    where = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with SLURMCluster(**batch_options, n_workers=1, scheduler_options=where) as cluster, Client(cluster) as client:
        client.wait_for_workers(1, 60)
        worker = psutil.Process(*client.run(os.getpid).values())
        processes = [worker, worker.parent()]
        with ballast.record(client, store=tmp_path) as run:
            before, peak_bytes = cpu_seconds(), 0
            futures = client.map(work, [50, 100, 250, 100, 50, 20, 20, 20], pure=False)
            while not all(future.done() for future in futures):
                peak_bytes = max(peak_bytes, worker.memory_info().rss)
                time.sleep(0.02)
            spent = cpu_seconds() - before
    used = run.usage[["used_core_seconds", "overhead_core_seconds"]].sum()
    assert used.sum() == pytest.approx(spent, rel=0.1)
    assert run.info["figures"]["peak_worker_bytes"] == pytest.approx(peak_bytes, rel=0.1)

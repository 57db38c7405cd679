"""What several tests share. Workers import this module, so it stays light."""

import gc
import logging
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress

import dask
import numpy as np
from distributed import Client, get_worker

import dask_ballast as ballast
from dask_ballast.store.tables import TaskRow


@contextmanager
def cluster_client(workers, **config):
    # Forked workers start with Dask imported. Clusters that commands start still spawn theirs, as a user's do.
    usual = {"distributed.scheduler.validate": True, "distributed.worker.multiprocessing-method": "forkserver"}
    with (
        dask.config.set(usual | config),
        ballast.local_cluster(workers, silence_logs=logging.CRITICAL) as cluster,
        Client(cluster) as client,
    ):
        logging.getLogger("distributed.scheduler").setLevel(logging.INFO)
        yield client


@contextmanager
def guarded(client, store, deaths=0):
    with ballast.record(client, "adaptive", store=store) as run:
        yield run
    assert run.info["figures"]["worker_deaths"] == deaths


def quick_to_collect(client):
    """Workloads collect garbage around each run, which takes longer than a small run once numba is loaded."""

    def freeze(phase, info):
        if phase == "stop" and info["generation"] == 2:
            gc.freeze()

    client.run(lambda: gc.callbacks.append(freeze))
    return client


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def addresses(client):
    return {worker["name"]: address for address, worker in client.scheduler_info(n_workers=-1)["workers"].items()}


def kill(client, name):
    address = addresses(client)[name]
    os.kill(client.run(os.getpid, workers=[address])[address], signal.SIGKILL)
    return address


def wait_for_restart(client, name, old_address):
    until(lambda: addresses(client).get(name, old_address) != old_address)


def set_paused(client, name, paused):
    def change(dask_worker):
        # Dask's own way to pause: any memory at all is then too much.
        dask_worker.memory_manager.memory_pause_fraction = 1e-9 if paused else 0.8

    client.run(change, workers=[addresses(client)[name]])


def where(*inputs, seconds=0.0):
    time.sleep(seconds)
    return get_worker().name


def hold(megabytes, seconds=0.3):
    block = np.ones(megabytes * 1_000_000, np.uint8)
    time.sleep(seconds)
    return int(block[0])


def cli(*arguments, cwd=None):
    command = [sys.executable, "-m", "dask_ballast.cli", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, check=False)


def run_sweep(client, store, folder, sweep, **workload):
    """Each variant's run, by its label, on a cluster that is running. All must succeed."""
    from dask_ballast.experiments.definition.files import build_experiment
    from dask_ballast.experiments.runner import Runner
    from dask_ballast.experiments.series import run_order

    document = {"cluster": {"address": client.scheduler.address}, "workload": workload}
    experiment = build_experiment(document | {"strategy": "location", "sweep": sweep}, folder, "test")
    runner = Runner(experiment, store)
    runs = {variant.label: runner.run(variant, repeat) for variant, repeat in run_order(experiment)}
    failed = {label: run.info["error"] for label, run in runs.items() if run.status != "ok"}
    assert not failed, failed
    return runs


def task_row(key, worker, start, stop, peak_bytes=0):
    """A row of the table of tasks, for a run that is written by hand."""
    sizes = {"input_bytes": 0, "output_bytes": 8, "peak_bytes": peak_bytes, "need_bytes": peak_bytes}
    return TaskRow(key, key.split("-")[0], worker, worker, start, stop, "ok", **sizes, cpu_seconds=0, blocked_seconds=0)


def write_experiment(folder, job, head="", cluster='workers = ["400MB"]', name="e"):
    """An experiment whose workload is the function ``job`` of the given source."""
    (folder / f"{name}_job.py").write_text(job)
    workload = f'[workload]\nkind = "python"\njob = "{name}_job.py:job"\n'
    (folder / f"{name}.toml").write_text(f"{head}\n[cluster]\n{cluster}\n{workload}")
    return folder / f"{name}.toml"


@contextmanager
def stock_cluster(folder, *limits, threads=1, worker_options=(), scheduler_options=(), **settings):
    """``dask scheduler`` with the preload and these of Ballast's settings, and a ``dask worker`` for each limit."""
    file, dask_cli = folder / "scheduler.json", (sys.executable, "-m", "dask")
    local = ("--scheduler-file", file, "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0")
    environment = os.environ | {f"DASK_BALLAST__{name.upper()}": str(value) for name, value in settings.items()}
    with ExitStack() as stack:
        command = (*dask_cli, "scheduler", *local, "--port", 0, "--preload", "dask_ballast.preload", *scheduler_options)
        scheduler = stack.enter_context(started(*command, env=environment, cwd=folder))
        for at, limit in enumerate(limits):
            own = ("--name", f"w{at}", "--memory-limit", limit, "--nthreads", threads, "--local-directory", folder)
            stack.enter_context(started(*dask_cli, "worker", *local, *own, *worker_options, "--no-dashboard"))
        with Client(scheduler_file=str(file), timeout=60, set_as_default=False) as client:
            client.wait_for_workers(len(limits), timeout=60)
            scheduler.address, port = client.scheduler.address, client.scheduler_info()["services"]["dashboard"]
        scheduler.pages = f"http://127.0.0.1:{port}/"
        yield scheduler


@contextmanager
def started(*command, **options):
    """A process that is killed, with all its children, when the block ends."""
    with subprocess.Popen(list(map(str, command)), start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

"""Runners killed at random moments, and a long series of runs: survival.py [kills] [level]"""

import gc
import hashlib
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import psutil
from distributed import Client
from harness import row, spread

import dask_ballast as ballast
from dask_ballast.experiments.definition.files import build_experiment
from dask_ballast.experiments.runner import Runner

KILLS, RUNS = 30, 200
JOB = "import time\ndef job(client):\n    return len(client.gather(client.map(time.sleep, [0.25] * 20, pure=False)))\n"
EXPERIMENT = """
repeats = 14
strategy = "adaptive"
cluster = { workers = "2x400MB" }
workload = { kind = "python", job = "job.py:job" }
"""


def marked(folder):
    """Every process that a runner in this folder has started, also after it has lost its parent."""
    listed = psutil.process_iter(["cwd", "status"])
    return [each for each in listed if each.info["cwd"] == str(folder) and each.info["status"] != "zombie"]


def kills(folder):
    (folder / "job.py").write_text(JOB)
    (folder / "e.toml").write_text(EXPERIMENT)
    (folder / "ballast-runs").mkdir()
    command = [sys.executable, "-m", "dask_ballast.cli", "run", "e.toml", "--resume"]
    quiet = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    store, chance = ballast.open_store(folder / "ballast-runs"), random.Random(0)
    digests, cut, gaps, lingering = {}, set(), [], []
    for _ in range(KILLS):
        with subprocess.Popen(command, **quiet) as runner:
            time.sleep(chance.uniform(0.5, 10))
            runner.kill()
            killed = time.time()
        while marked(folder):
            assert time.time() - killed < 15, marked(folder)
            time.sleep(0.05)
        lingering.append(time.time() - killed)
        for run in map(store.run, store.runs["run_id"]):
            if run.status == "ok":
                digest = hashlib.sha256(run.path.read_bytes()).digest()
                assert digests.setdefault(run.run_id, digest) == digest and run.result["value"].tolist() == [20]
            elif run.run_id not in cut:
                assert run.status == "interrupted"
                cut.add(run.run_id)
                # Counted from the file's creation, which is before the timed part, so this errs on the long side.
                gaps.append(killed - run.info["started"] - max(run.samples["time"], default=0))
    subprocess.run(command, check=True, **quiet)
    assert sorted(store.runs.query("status == 'ok'")["repeat"]) == list(range(1, 15))
    row(
        f"{KILLS} kills",
        f"{len(cut)} runs cut",
        f"samples end {spread(gaps)} s before",
        f"workers gone in {spread(lingering)} s",
    )


def level(folder):
    def measure():
        gc.collect()
        process = psutil.Process()
        return process.memory_info().rss / 1e6, process.num_fds()

    dask, file = [sys.executable, "-m", "dask"], ["--scheduler-file", "scheduler.json"]
    options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", *file]
    commands = [
        [*dask, "scheduler", "--port", "0", *options],
        [*dask, "worker", "--nworkers", "2", "--nthreads", "1", *options],
    ]
    processes = [subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) for command in commands]
    try:
        workload = {"kind": "graph", "graph": {"vertices": 5000, "edges": 50_000}, "sources": [1, 2]}
        document = {"strategy": "adaptive", "cluster": {"scheduler_file": file[1], "scale": 2}, "workload": workload}
        experiment = build_experiment(document, folder, "level")
        with (
            Client(scheduler_file=str(folder / file[1])) as client,
            closing(Runner(experiment, folder / "runs")) as runner,
        ):
            row("after run", "runner", "scheduler", "workers (MB, open files)")
            for number in range(1, RUNS + 1):
                assert runner.run(experiment.variants[0], number).status == "ok"
                if number in (20, 50, 100, 150, RUNS):
                    found = [measure(), client.run_on_scheduler(measure), *client.run(measure).values()]
                    row(number, *(f"{size:.0f}, {files}" for size, files in found))
    finally:
        for process in processes[::-1]:
            process.terminate()
            process.wait()


if __name__ == "__main__":
    for part in sys.argv[1:] or ["kills", "level"]:
        with tempfile.TemporaryDirectory() as scratch:
            {"kills": kills, "level": level}[part](Path(os.path.realpath(scratch)))

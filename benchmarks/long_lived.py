"""A site's memory over 300,000 tasks from 1,000 clients in turn: long_lived.py [plain] [preload]"""

import gc
import json
import os
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import psutil
from distributed import Client
from harness import row

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import started, until

CLIENTS, TASKS = 1000, 300


def megabytes():
    gc.collect()
    return psutil.Process().memory_info().rss // 10**6


def measure(name, folder):
    file, dask = folder / "scheduler.json", (sys.executable, "-m", "dask")
    local = ("--scheduler-file", file, "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0")
    settings = {"DASK_BALLAST__RECORD": "True", "DASK_LOGGING__DISTRIBUTED": "error"}
    options = {"env": os.environ | settings, "cwd": folder}
    preload = ("--preload", "dask_ballast.preload") * (name == "preload")
    with ExitStack() as stack:
        stack.enter_context(started(*dask, "scheduler", *local, "--port", 0, *preload, **options))
        shape = ("--nworkers", 2, "--nthreads", 1, "--memory-limit", "1GB", "--no-dashboard")
        stack.enter_context(started(*dask, "worker", *local, *shape, "--local-directory", folder, **options))
        address, sizes = json.loads(until(lambda: file.exists() and file.read_text()))["address"], []
        for number in range(1, CLIENTS + 1):
            with Client(address, name=f"user-{number}") as client:
                client.wait_for_workers(2)
                futures = client.map(lambda at, by=number: at * by, range(TASKS), key=f"kind{number}x")
                assert sum(client.gather(futures)) == number * sum(range(TASKS))
                if number % (CLIENTS // 5) == 0:
                    sizes.append((client.run_on_scheduler(megabytes), max(client.run(megabytes).values())))
    for part, values in zip(("scheduler", "a worker"), zip(*sizes, strict=True), strict=True):
        row(name, part, *values)


if __name__ == "__main__":
    row("cluster", "MB after", *(f"{CLIENTS * at // 5} clients" for at in range(1, 6)))
    for name in sys.argv[1:] or ("plain", "preload"):
        with tempfile.TemporaryDirectory() as folder:
            measure(name, Path(folder))

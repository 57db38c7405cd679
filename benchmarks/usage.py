"""A month's usage of a generated store of 10,000 runs by 50 users: usage.py [PICTURE.png]"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from dashboard import seconds_to_draw, viewing
from harness import row, spread, timed
from pictures import DRAWN

import dask_ballast as ballast
from dask_ballast.clusters.recording import conclude
from dask_ballast.store.schema import RunInfo
from dask_ballast.store.tables import SampleRow, WorkerRow
from dask_ballast.store.writer import RunWriter

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import task_row

RUNS, USERS, DAY = 10_000, 50, 86_400
JOBS = ("climatology", "ingest", "features", "training", "reports", "backfill")
# It takes minutes to make and to read for the first time, so it is kept.
STORE = Path(tempfile.gettempdir()) / "ballast-usage-store"


def add_run(store, chance):
    user = int(USERS * chance.random() ** 2)
    job, seconds = JOBS[user % len(JOBS)], float(chance.uniform(60, 900))
    busy, held = 0.35 + 0.1 * (user % 7), 0.08 + 0.09 * (user % len(JOBS))
    origin = time.time() - DAY * (int(chance.integers(1, 30)) + chance.normal(0, 0.15))
    writer = RunWriter(store, RunInfo(experiment=job, strategy="adaptive", settings={}))
    writer.update(RunInfo(origin=origin, recorded_seconds=seconds))
    for name in ("w0", "w1"):
        used, took = int(held * 16e9), busy * seconds / 5
        tasks = [task_row(f"{job}-{name}-{at}", name, at * took, (at + 1) * took, used // 2) for at in range(5)]
        facts = {"user": f"user-{user:02}", "cpu_seconds": 0.85 * took, "transfer_seconds": 0.05 * took}
        writer.append([WorkerRow(name, 0, "host", 1, 16 * 10**9, 0.0)])
        writer.append(SampleRow(at, name, used, 0, 0, 100 * busy, 0, 0, 0, 0.0, used) for at in (0, seconds))
        writer.append(task._replace(made_at=f"{job}.py:{10 + at % 2}", **facts) for at, task in enumerate(tasks))
    conclude(writer, "ok", seconds)


if __name__ == "__main__":
    chance = np.random.default_rng(0)
    STORE.mkdir(exist_ok=True)
    for _ in range(RUNS - len(list(STORE.glob("*.sqlite")))):
        add_run(STORE, chance)
    asking = timed(lambda: ballast.open_store(STORE).usage(since="30d"))
    row("store.usage, the first time (s)", f"{asking():.1f}")
    assert len(asking.answer) == USERS
    row("store.usage (s)", spread([asking() for _ in range(5)]))
    command = [sys.executable, "-m", "dask_ballast.cli", "usage", "--since", "30d", "--store", STORE]
    whole = timed(lambda: subprocess.run(command, check=True, capture_output=True))
    row("ballast usage, with Python's start (s)", spread([whole() for _ in range(5)]))
    with viewing(STORE) as (browser, address, _):
        row("its page (s)", spread([seconds_to_draw(browser, address + "usage")[0] for _ in range(5)]))
        for picture in sys.argv[1:]:
            page = browser.new_page(viewport={"width": 1280, "height": 1000})
            page.goto(address + "usage")
            page.wait_for_function(DRAWN)
            page.screenshot(path=picture)

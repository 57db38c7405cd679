"""The dashboard and the report, in Chromium: dashboard.py [generate] [large] [listing] [live] [reopening]"""

import logging
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
from distributed import Client
from harness import row, spread, timed
from pictures import DRAWN, QUIET
from playwright.sync_api import sync_playwright

import dask_ballast as ballast
from dask_ballast.analysis.overview import Overview
from dask_ballast.clusters.recording import conclude
from dask_ballast.dashboards.report import write_report
from dask_ballast.store.schema import RunInfo
from dask_ballast.store.tables import SampleRow, TransferRow, WorkerRow
from dask_ballast.store.writer import RunWriter

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from browsing import drag
from support import task_row

# It takes a minute to make, so it is kept.
LARGE = Path(tempfile.gettempdir()) / "ballast-large-run"
# From the mouse's release until the last figure that the server sends has been painted.
WATCH = """() => {
    const models = [...Bokeh.documents[0].all_models]
    const sources = models.filter(it => ["tasks", "memory", "lines"].includes(it.name)).map(it => it.data_source)
    const changed = sources.map(it => new Promise(done => it.properties.data.change.connect(done)))
    const released = new Promise(done => addEventListener("pointerup", () => done(performance.now()), true))
    const painted = () => new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))
    window.zoomed = null
    Promise.all(changed).then(painted)
        .then(async () => { window.zoomed = (performance.now() - await released) / 1000 })
}"""


def generated_run(store, workers, seconds, tasks, name="generated"):
    """Each worker has one spike, a single sample long. Returns the run and the spikes."""
    chance, names = np.random.default_rng(0), [f"w{at}" for at in range(workers)]
    writer, spikes = RunWriter(store, RunInfo(experiment=name, strategy="dask", settings={})), {}
    writer.append(WorkerRow(worker, 0, "host", 1, 4 * 10**9, 0.0) for worker in names)
    times, each = np.arange(0, seconds, 0.1), tasks // workers
    for worker in names:
        rss = (1.5e9 + 1e9 * np.sin(times / 300 + chance.random() * 6) + chance.normal(0, 3e7, len(times))).astype(int)
        rss[chance.integers(len(times))] = spikes[worker] = int(chance.uniform(3e9, 3.7e9))
        sent = chance.integers(0, 10**6, len(times)).cumsum()
        readings = zip(times.tolist(), rss.tolist(), sent.tolist(), strict=True)
        samples = [
            SampleRow(at, worker, used, used // 2, 0, 90.0, out, out, 0, 0.0, used) for at, used, out in readings
        ]
        starts, peaks = np.linspace(0, seconds, each, endpoint=False).tolist(), chance.integers(0, 10**8, each).tolist()
        attempts = [
            task_row(f"task-{worker}-{at:.2f}", worker, at, at + 0.8 * seconds / each, peak)
            for at, peak in zip(starts, peaks, strict=True)
        ]
        transfers = [
            TransferRow(seconds, worker, other, int(chance.integers(10**8))) for other in names if other != worker
        ]
        writer.append([*samples, *attempts, *transfers])
    conclude(writer, "ok", seconds)
    return ballast.Run(writer.path), spikes


@contextmanager
def viewing(store):
    command = [sys.executable, "-m", "dask_ballast.cli", "dashboard", "--port", "0", "--store", store]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, sync_playwright() as playwright:
        try:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
            yield browser, server.stdout.readline().split()[-1], psutil.Process(server.pid)
        finally:
            server.terminate()


def seconds_to_draw(browser, address, zooms=()):
    """With an empty cache, until every figure has been painted; then each zoom, to a share of what is in view."""
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    began = time.perf_counter()
    page.goto(address)
    page.wait_for_function(DRAWN, polling=20)
    seconds = [time.perf_counter() - began]
    for share in zooms:
        page.evaluate(WATCH)
        drag(page, "tasks", 0.3, 0.3 + share)
        seconds.append(page.wait_for_function("window.zoomed").json_value())
    page.close()
    return seconds


def generate(_):
    if not LARGE.exists():
        run, spikes = generated_run(LARGE.with_suffix(".new"), 100, 3600, 1_000_000)
        assert Overview(run).samples.groupby("worker")["memory_bytes"].max().to_dict() == spikes
        run.path.parent.rename(LARGE)


def large(store):
    generate(store)
    with viewing(LARGE) as (browser, address, _):
        rounds = [seconds_to_draw(browser, address + "live", (1 / 3, 1 / 20, 1 / 10)) for _ in range(5)]
    whole, *zooms = zip(*rounds, strict=True)
    row("100 workers, an hour, a million tasks: the whole page (s)", spread(whole))
    row("a zoom to 20 minutes, to 1 minute and to 6 s (s)", *map(spread, zooms))
    opened = ballast.open_store(LARGE)
    write_report(opened, opened.runs, store / "report.html")
    row("its report (MB)", f"{(store / 'report.html').stat().st_size / 1e6:.1f}")


def listing(store):
    run, _ = generated_run(store, 4, 10, 100)
    for at in range(999):
        shutil.copy(run.path, run.path.with_stem(f"copy-{at}"))
    once = timed(lambda: ballast.open_store(store).runs)
    row("listing 1,000 runs (s)", spread([once() for _ in range(5)]))
    assert len(once.answer) == 1000


def live(store):
    newest = """() => Math.max(0, ...[...Bokeh.documents[0].all_models].filter(model => model.name == "memory")
        .map(model => model.data_source.data.time.at(-1) ?? 0))"""
    with (
        viewing(store) as (browser, address, _),
        ballast.local_cluster("4x1GB", silence_logs=logging.ERROR) as cluster,
        Client(cluster) as client,
    ):
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.goto(address + "live")
        with ballast.record(client, store=store):
            began, ages, futures = time.perf_counter(), [], client.map(time.sleep, [0.2] * 300, pure=False)
            time.sleep(4)
            while not futures[-1].done():
                shown = page.evaluate(newest)
                ages.append(time.perf_counter() - began - shown)
                time.sleep(0.13)
    row("age of the newest sample on the live page (s)", spread(ages))


def reopening(store):
    generated_run(store, 4, 60, 2000)
    with viewing(store) as (browser, address, server):
        sizes = []
        for _ in range(3):
            for _ in range(30):
                seconds_to_draw(browser, address + "live")
            time.sleep(15)  # sessions end
            sizes.append(f"{server.memory_info().rss / 1e6:.0f}")
    row("the server's MB after 30, 60 and 90 openings", ", ".join(sizes))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (generate, large, listing, live, reopening)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))

"""The report and the dashboard, in Chromium."""

import json
import shutil
import subprocess
import sys
import threading
import time

import psutil
import pytest
from playwright.sync_api import sync_playwright
from support import cli, cluster_client, kill, started, task_row, until

import dask_ballast as ballast
from dask_ballast.clusters.recording import conclude
from dask_ballast.store.schema import RunInfo
from dask_ballast.store.tables import EventRow, SampleRow, WorkerRow
from dask_ballast.store.writer import RunWriter

NASTY = "</script><b>=1+1"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
DRAWN = "window.Bokeh && Bokeh.documents.length && Bokeh.documents[0].is_idle"
# A column of the first figure that has a renderer of this name.
COLUMN = """([name, column]) => {
    const found = [...Bokeh.documents[0].all_models].filter(model => model.name == name)
    return found.length ? Array.from(found[0].data_source.data[column]) : []
}"""


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser):
    problems, page = [], browser.new_page(viewport={"width": 1280, "height": 800})
    page.set_default_timeout(60_000)
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error))
    yield page
    page.close()
    assert problems == []


@pytest.fixture
def dashboard(tmp_path):
    command = (sys.executable, "-m", "dask_ballast.cli", "dashboard", "--port", 0, "--store", tmp_path)
    with started(*command, stdout=subprocess.PIPE, text=True) as process:
        yield process.stdout.readline().split()[-1], psutil.Process(process.pid)


def stored_run(store, strategy, status, samples):
    writer = RunWriter(store, RunInfo(experiment=NASTY, strategy=strategy, settings={}))
    rows = [
        SampleRow(index / 10, worker, 4e8 if index == 7777 else 1e8, 0, 0, 5.0, index, 0, 0, 0.0, None)
        for index in range(samples)
        for worker in ("w0", NASTY)
    ]
    workers = [WorkerRow("w0", 0, "h", 1, 5e8, 0.0), WorkerRow(NASTY, 0, "h", 1, None, 0.0)]
    facts = dict.fromkeys(["rss_bytes", "memory_limit_bytes", "running"]) | {"exit_code": 3, "assigned": 0}
    facts |= {"assigned_keys": [], "largest_results": [], "lost_results": 0, "lost_bytes": 0, "lost_seconds": 0}
    death = EventRow(1.0, NASTY, "crash", NASTY, "exit code 3", json.dumps(facts))
    tasks = [task_row(NASTY, "w0", 0, samples / 10)]
    writer.append([*workers, *rows, death, *tasks])
    conclude(writer, status, samples / 10, None if status == "ok" else NASTY)
    return writer.run_id


def show(page, address):
    page.goto(address)
    page.wait_for_function(DRAWN)


def test_the_report_draws_offline_keeps_peaks_and_keeps_text_as_text(tmp_path, page):
    stored_run(tmp_path, "location", "ok", 20_000)
    stored_run(tmp_path, "random", "failed", 0)
    assert cli("report", "--store", tmp_path, "--output", tmp_path / "r.html").returncode == 0
    page.context.set_offline(True)
    failed = []
    page.on("requestfailed", lambda request: failed.append(request))
    show(page, (tmp_path / "r.html").as_uri())
    assert page.locator("h1").first.inner_text() == NASTY
    assert "location" in page.locator(".lead").inner_text()
    assert "0/1" in page.locator("table").first.inner_text()
    drawn = page.evaluate(COLUMN, ["memory", "peak"])
    assert len(drawn) < 5000
    assert max(drawn) == 400

    # The timeline's one bar fills the upper half of its figure.
    box = page.evaluate("""() => {
        const plot = Bokeh.documents[0].roots().find(root => root.renderers.some(each => each.name == "tasks"))
        const element = Bokeh.index.find_one(plot).el
        element.scrollIntoView()
        return element.getBoundingClientRect().toJSON()
    }""")
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 5, steps=3)
    page.locator(".bk-tooltip-row-value", has_text=NASTY).wait_for()
    assert page.locator("b").count() == 0
    assert failed == []


def test_every_view_has_a_url_and_keeps_text_as_text(tmp_path, dashboard, page):
    address, _ = dashboard
    show(page, address)
    page.get_by_text("No runs in").wait_for()
    first, _ = stored_run(tmp_path, "location", "ok", 50), stored_run(tmp_path, "random", "failed", 50)
    page.get_by_placeholder("Filter by").press_sequentially("location")
    until(lambda: page.locator(".slick-row").count() == 1)
    page.get_by_role("link", name=first).click()
    page.get_by_role("heading", name=f"{NASTY}: location").wait_for()
    assert page.locator("b").count() == 0
    for view in ("compare", "trend", "live"):
        show(page, address + view)
        assert NASTY in page.locator("h1").first.inner_text()
        assert page.locator("b").count() == 0
    show(page, f"{address}run?id=../{NASTY}")
    page.get_by_text("holds no run").wait_for()


def test_many_workers_get_a_map_and_then_the_figures_of_the_most_pressed(tmp_path, dashboard, page):
    writer, names = (
        RunWriter(tmp_path, RunInfo(experiment="many", strategy="dask", settings={})),
        [f"w{at}" for at in range(20)],
    )
    samples = [
        SampleRow(at, name, 1e7 * (1 + int(name[1:])), 0, 0, 5.0, 0, 0, 0, 0.0, None) for at in (0, 1) for name in names
    ]
    workers = [WorkerRow(name, 0, "h", 1, 5e8, 0.0) for name in names]
    writer.append([*workers, *samples, task_row("sum", "w0", 0, 1)])
    conclude(writer, "ok", 1)
    show(page, dashboard[0] + "live")
    page.get_by_text("Findings").wait_for()
    peaks = """[...Bokeh.documents[0].all_models].filter(model => model.name == "memory")
        .map(model => model.data_source.data.peak[0])"""
    assert sorted(page.evaluate(peaks)) == list(range(130, 201, 10))


def test_the_live_view_follows_runs_marks_a_death_and_draws_a_prediction(tmp_path, dashboard, page):
    address, server = dashboard
    with cluster_client(["400MB", "400MB"]) as client:
        show(page, address + "live")
        with ballast.record(client, store=tmp_path, name="first") as run:
            page.get_by_role("heading", name="first: dask").wait_for()
            # What it shows keeps up with what has been written. How closely is in the benchmarks.
            for _ in range(3):
                written = until(lambda: len(run.samples) and run.samples["time"].max())
                until(lambda written=written: max(page.evaluate(COLUMN, ["memory", "time"]), default=0) > written)
            kill(client, "w0")
            until(lambda: page.evaluate(COLUMN, ["marks", "kind"]) == ["crash"])
            ports = {connection.laddr.port for connection in server.net_connections()}
            assert ports == {int(address.rstrip("/").rpartition(":")[2])}
        client.wait_for_workers(2)
        with ballast.record(client, "round-robin", store=tmp_path, name="second"):
            client.gather(client.map(time.sleep, [0.05] * 8, pure=False))
    page.get_by_role("heading", name="second: round-robin ok").wait_for()
    predicted = json.loads(cli("predict", "--workers", "4x1GB", "--json", "--store", tmp_path).stdout)
    values = until(lambda: page.evaluate(COLUMN, ["predicted", "value"]))
    assert values[1] == pytest.approx(predicted["seconds"])
    assert "not measured" in page.locator(".note", has_text="Hatched bars").inner_text()


def test_closed_pages_leave_no_sessions_and_no_models(tmp_path, monkeypatch):
    import asyncio
    import gc

    from bokeh.client import pull_session
    from bokeh.models import Plot

    from dask_ballast.dashboards import server
    from dask_ballast.dashboards.pages import Page

    def visit(address):
        for _ in range(5):
            pull_session(url=address + "live").close()

    async def serve():
        running, address = server.start(tmp_path, "127.0.0.1", 0)
        visitor = threading.Thread(target=lambda: (asyncio.set_event_loop(asyncio.new_event_loop()), visit(address)))
        visitor.start()
        most = 0
        while visitor.is_alive() or running.get_sessions():
            most = max(most, len(running.get_sessions()))
            await asyncio.sleep(0.05)
        running.stop(wait=False)
        return most

    monkeypatch.setattr(server, "_SESSION_MILLISECONDS", 500)
    stored_run(tmp_path, "location", "ok", 5)
    outcome = []
    thread = threading.Thread(target=lambda: outcome.append(asyncio.run(serve())))
    thread.start()
    thread.join()
    gc.collect()
    assert outcome[0] > 0
    assert not [each for each in gc.get_objects() if isinstance(each, Page | Plot)]

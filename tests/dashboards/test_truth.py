"""That pages say what happened, and stay usable while the store and the server change, in Chromium."""

import json
import re
import signal
import subprocess
import sys
import time
from urllib.request import urlopen

import pandas as pd
import pytest
from browsing import DRAWN, NASTY, begun, column, columns, crash, of_figure, point, sample, show, small_run, ticks
from services import free_port
from support import started, task_row, until

import dask_ballast as ballast
from dask_ballast.clusters.recording import conclude
from dask_ballast.dashboards.report import write_report
from dask_ballast.prediction.results import Prediction
from dask_ballast.store import predictions
from dask_ballast.store.schema import RunInfo
from dask_ballast.store.tables import SourceRow, WorkerRow


def test_shapes_of_one_size_are_not_pooled_and_keep_their_own_limits(store, address, page):
    for shape, seconds in {"1x1GB": 8, "2x1GB": 4, "2x2GB": 2}.items():
        writer = begun(store, "shapes", workers=(), series="shapes", variant={"workers": shape})
        writer.append([WorkerRow("w0", 0, "h", 1, int(shape[2]) * 10**9, 0.0), sample(0), sample(seconds)])
        conclude(writer, "ok", seconds)
    show(page, address + "compare?experiment=shapes")
    assert [column(page, f"dask, in units of 1x{size}GB", "y") for size in (1, 2)] == [[1, 2], [4]]
    assert page.locator(".legend", has_text="w0").inner_text().strip() == "w0"
    tips = of_figure(page, "lines", "view.model.toolbar.tools.flatMap(tool => tool.tooltips ?? []).map(tip => tip[0])")
    assert ("memory" in tips, "sent" in tips) == (True, False)


def test_a_failed_runs_page_shows_its_death_its_threads_and_no_measurement(store, address, page):
    writer, key = begun(store, "fatal"), f"('{'long' * 40}', 17, 3)"
    tasks = [task_row(f"sum-{at}", "w0", at / 10, 2, 10**8)._replace(made_at="job.py:1") for at in range(14)]
    lost = task_row(key, "w0", 2, 3)._replace(status="lost", made_at="job.py:1")
    death = crash(3, "w0")
    death = death._replace(kind="memory-kill", facts=json.dumps(json.loads(death.facts) | {"rss_bytes": 490e6}))
    writer.append([sample(0), sample(2), *tasks, lost, death, SourceRow("job.py", 1, "total = x.sum()")])
    conclude(writer, "failed", 3, "KilledWorker")
    figures = {
        "seconds": 1,
        "seconds_low": 1,
        "seconds_high": 1,
        "peak_memory_bytes": 1,
        "network_bytes": 1,
        "spilled_bytes": 0,
    }
    sizes = {
        "worker_peak_bytes": {},
        "worker_limit_bytes": {},
        "dying_workers": [],
        "worker_deaths": 0,
        "failure": None,
    }
    guess = Prediction(writer.run_id, "2x1GB", "dask", "a host", {}, **figures, **sizes, caveats=["a guess"])
    predictions.save(writer.path, guess.label, guess)
    show(page, f"{address}run?id={writer.run_id}")
    assert (column(page, "memory", "time")[-1], column(page, "memory", "peak")[-1]) == (3, 490)
    assert len(set(column(page, "tasks", "y")[:14])) == 14
    assert column(page, "tasks", "key")[-1].endswith("17, 3) (lost)")
    page.locator(".script summary", has_text="total = x.sum()").click()
    assert page.get_by_role("cell", name="lost", exact=True).is_visible()
    assert column(page, "predicted", "label")[0].endswith("did not finish (failed)")
    assert page.get_by_text("Outside what was validated: a guess").is_visible()
    assert all(page.get_by_text(label).count() for label in ("written by spilling", "results spilled"))


def test_a_narrow_latency_axis_has_ticks(store, address, page):
    writer = begun(store, "narrow")
    writer.append([sample(0), sample(1)])
    writer.put_frame("queries", pd.DataFrame({"arrival": 0.0, "latency_seconds": [0.33, 0.4, 0.47]}))
    conclude(writer, "ok", 1)
    show(page, f"{address}run?id={writer.run_id}")
    assert len(ticks(page, "this run", "below")) >= 3


def test_the_trend_tells_of_failures_and_links_two_series_that_the_next_page_names(store, address, page):
    for series, seconds in (("monday", 1), ("tuesday", 3)):
        for noise in (0.99, 1.01):
            small_run(store, "daily", seconds=seconds * noise, series=series)
    small_run(store, "daily", status="timeout", series="wednesday")
    show(page, address + "trend?experiment=daily")
    assert (
        page.locator(".lead").inner_text()
        == "In the last series, 1 run did not finish. Earlier series had 1 regression."
    )
    axes = """Bokeh.index.query(it => it.model.axis_label == "workers")"""
    assert page.evaluate(f"[...{axes}].map(it => it.tick_coords.major[1])") == [[0, 1]]
    assert of_figure(page, "regressions", "view.model.y_range.start") < 0
    page.get_by_role("link", name="Where the difference is").click()
    page.get_by_role("heading", name="tuesday (B) against monday (A)").wait_for()
    assert page.get_by_text(re.compile("A, the baseline: daily; dask; 2 runs")).count()
    assert not re.search(r"_bytes|_deaths|nan", page.locator("table").first.inner_text(), re.I)


def test_the_comparison_keeps_its_place_when_a_run_ends(store, address, page):
    for count, strategy in enumerate(("dask", "adaptive", "random"), 1):
        small_run(store, "scrolled", strategy, series="scrolled", variant={"workers": f"{count}x1GB"})
    show(page, address + "compare?experiment=scrolled")
    # No strategy ran on two numbers of workers.
    assert page.get_by_role("heading", name="Speed-up").count() == 0
    page.mouse.wheel(0, 700)
    until(lambda: page.evaluate("scrollY") == 700)
    small_run(store, "scrolled", "location", series="scrolled")
    until(lambda: len(columns(page, "lines", "worker")) == 8)
    page.wait_for_function(DRAWN)
    assert page.evaluate("scrollY") > 600


def test_a_page_is_never_taken_from_the_cache_and_comes_back_with_its_server(tmp_path, browser):
    small_run(tmp_path, "before")
    address = f"http://127.0.0.1:{(port := free_port())}/"
    command = (sys.executable, "-m", "dask_ballast.cli", "dashboard", "--port", port, "--store", tmp_path)
    with browser.new_page() as page:
        with started(*command, stdout=subprocess.PIPE) as server:
            server.stdout.readline()
            with urlopen(address) as answer:
                assert answer.headers["Cache-Control"] == "no-store"
            show(page, address + "live")
        page.get_by_text("this page is out of date").wait_for()
        small_run(tmp_path, "after")
        with started(*command, stdout=subprocess.DEVNULL):
            page.get_by_role("heading", name="after: dask ok").wait_for(timeout=60_000)


RECORDER = """
import sys, time
from pathlib import Path
from dask_ballast.clusters.viewer import dashboard_beside
from dask_ballast.store.writer import RunWriter
with dashboard_beside(Path(sys.argv[1]), True):
    input()
    writer = RunWriter(Path(sys.argv[1]), {"experiment": "mine", "strategy": "dask", "settings": {}})
    time.sleep(120)
"""


def test_a_commands_page_follows_its_own_run_and_sees_it_killed(tmp_path, page):
    small_run(tmp_path, "earlier")
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with started(sys.executable, "-c", RECORDER, tmp_path, **pipes) as recorder:
        show(page, recorder.stderr.readline().split()[-1])
        page.get_by_text("Waiting for the run to begin").wait_for()
        print(file=recorder.stdin, flush=True)
        page.get_by_role("heading", name="mine: dask running").wait_for()
        small_run(tmp_path, "someone else's")
        recorder.send_signal(signal.SIGKILL)
        page.get_by_role("heading", name="mine: dask interrupted").wait_for()


def test_a_report_has_a_table_of_contents(tmp_path, page):
    small_run(tmp_path, NASTY)
    write_report(store := ballast.open_store(tmp_path), store.runs, tmp_path / "r.html")
    show(page, (tmp_path / "r.html").as_uri())
    contents = page.get_by_role("navigation", name="Contents")
    assert contents.get_by_role("link").first.inner_text() == NASTY
    contents.get_by_role("link", name="Findings").click()
    assert 0 <= page.get_by_role("heading", name="Findings").bounding_box()["y"] < 800 < page.evaluate("scrollY")


def test_usage_leads_from_a_user_down_to_a_run(store, address, page):
    writer = begun(store, "costly")
    writer.update(RunInfo(origin=time.time() - 7200, recorded_seconds=7200))
    task = task_row("sum-0", "w0", 0, 3600)._replace(user=NASTY, made_at="costly.py:3", cpu_seconds=1800)
    writer.append([sample(0), sample(7200), task])
    conclude(writer, "ok", 7200)
    show(page, address + "usage")
    page.get_by_role("link", name=NASTY).click()
    page.get_by_role("heading", name=f"Usage of {NASTY}").wait_for()
    page.wait_for_function(DRAWN)
    assert page.locator(".figures").inner_text().split("\n")[:4] == [
        "2",
        "core-hours reserved",
        "25%",
        "of their CPU used",
    ]
    heights = zip(column(page, "cores", "top"), column(page, "cores", "bottom"), strict=True)
    assert sum(top - bottom for top, bottom in heights) == pytest.approx(2)
    assert of_figure(page, "cores", "view.bbox.width - view.frame.bbox.right") >= 30  # half of a tick's label
    point(page, "cores", 0.5, 0.9)
    page.locator(".bk-tooltip-row-value").first.wait_for()
    page.get_by_role("link", name="costly.py:3").click()
    page.get_by_role("heading", name=f"Usage of {NASTY}, costly.py:3").wait_for()
    page.get_by_role("link", name=writer.run_id).click()
    page.get_by_role("heading", name="costly: dask ok").wait_for()

"""The report, and the dashboard's pages of many runs, in Chromium."""

import asyncio
import re
import threading
from contextlib import contextmanager
from urllib.parse import quote
from urllib.request import urlopen

import numpy as np
import pandas as pd
import pytest
from browsing import NASTY, begun, column, columns, crash, of_figure, point, sample, show, small_run, ticks
from click.testing import CliRunner
from support import task_row, until

import dask_ballast as ballast
from dask_ballast.analysis.compare.conclusion import decide
from dask_ballast.analysis.compare.summary import readable
from dask_ballast.cli.main import ballast as commands
from dask_ballast.clusters.recording import conclude
from dask_ballast.dashboards import comparison
from dask_ballast.dashboards.server import start
from dask_ballast.store.units import duration


def nasty_run(store, strategy, status, samples):
    writer = begun(store, NASTY, strategy, ("w0", NASTY))
    rows = [sample(at / 10, name, 400 if at == 7777 else 100) for at in range(samples) for name in ("w0", NASTY)]
    writer.append([*rows, crash(1.0, NASTY), task_row(NASTY, "w0", 0, samples / 10)])
    conclude(writer, status, samples / 10, None if status == "ok" else NASTY)
    return writer.run_id


def report(page, store, *names):
    arguments = ["report", *names, "--store", store, "--output", store / "r.html"]
    assert CliRunner().invoke(commands, arguments, catch_exceptions=False).exit_code == 0
    show(page, (store / "r.html").as_uri())


def test_the_report_draws_offline_keeps_peaks_and_keeps_text_as_text(tmp_path, page):
    nasty_run(tmp_path, "location", "ok", 10_000)
    nasty_run(tmp_path, "random", "failed", 0)
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    report(page, tmp_path)
    assert page.locator("h1").first.inner_text() == NASTY
    assert "location" in page.locator(".lead").inner_text()
    assert "0/1" in page.locator("table").first.inner_text()
    drawn = column(page, "memory", "peak")
    assert len(drawn) < 2500
    assert max(drawn) == 400
    point(page, "tasks", 0.5, 0.38)
    page.locator(".bk-tooltip-row-value", has_text=NASTY).wait_for()
    assert page.locator("b").count() == 0
    assert [url for url in requests if not url.startswith(("file:", "data:"))] == []


def test_every_view_has_a_url_and_keeps_text_as_text(store, address, page):
    first, second = nasty_run(store, "location", "ok", 50), nasty_run(store, "random", "failed", 50)
    show(page, address)
    page.get_by_placeholder("Filter by").press_sequentially("script location")
    until(lambda: page.locator(".slick-row").count() == 1)
    page.get_by_role("link", name=first).click()
    page.get_by_role("heading", name=f"{NASTY}: location").wait_for()
    assert page.locator("b").count() == 0
    for view, words in {
        "compare": NASTY,
        "trend": f"{NASTY} over time",
        f"compare?b={second}": f"tasks: {NASTY}",
        f"run?id=../{quote(NASTY)}": "holds no run",
        "run?id=": "names no run",
    }.items():
        show(page, address + view)
        assert page.get_by_text(words).count()
        assert page.locator("b").count() == 0


def test_empty_values_sort_last_and_a_resumed_run_is_no_failure(store, address, page):
    for number, seconds in enumerate((2, 0.006)):
        small_run(store, "sorted", seconds=seconds, series="sorted", number=number)
        conclude(begun(store, "sorted", series="sorted", number=number + 1), "interrupted", None)
    show(page, address)
    cells = page.get_by_role("row", name="sorted").first.inner_text().split("\t")
    assert cells[:4] == ["sorted", "3", "0", "1"]
    page.get_by_placeholder("Filter by").press_sequentially("sorted")
    until(lambda: page.locator(".slick-row").count() == 4)
    header = page.locator(".slick-header-column", has_text="time")
    name, cell = header.locator(".slick-column-name").bounding_box(), header.bounding_box()
    assert name["x"] > cell["x"] + cell["width"] / 2  # right-aligned, like its numbers
    for order in (["6 ms", "2.00 s"], ["2.00 s", "6 ms"]):
        header.click()
        until(lambda order=order: page.locator(".slick-cell.l4").all_inner_texts() == [*order, "-", "-"])


@pytest.mark.long
def test_the_page_and_the_report_give_the_last_series_and_mark_its_regression(store, address, page):
    for series, slow, shape in (("old", "adaptive", "2x1GB"), ("new", "dask", "1x1GB")):
        for noise in (0.99, 1.01):
            for strategy in ("dask", "adaptive"):
                seconds = noise * (3 if strategy == slow else 1)
                small_run(store, "nightly", strategy, seconds, series=series, settings={"workers": shape})
    opened = ballast.open_store(store)
    (group,) = decide(opened, opened.select("nightly")).groups
    assert group.outcome.winner == "adaptive"

    def check_trend():
        assert page.get_by_text("The last series has 1 regression").count()
        assert re.search(
            "rose from 1.00 s to 3.00 s.*workers from 2x1GB to 1x1GB", page.get_by_text("rose").inner_text()
        )
        assert [len(each) for each in columns(page, "regressions", "value")].count(1) == 1

    show(page, address + "compare?experiment=nightly")
    assert group.outcome.text in page.locator(".lead").inner_text()
    page.get_by_role("link", name="1", exact=True).click()
    page.get_by_text("dask won").wait_for()
    show(page, address + "trend?experiment=nightly")
    check_trend()
    report(page, store, "nightly")
    assert group.outcome.text in page.locator(".lead").first.inner_text()
    assert page.get_by_role("row", name="tasks: sum").inner_text().split("\t")[1:] == ["3.00 s", "1.00 s", "-2.00 s"]
    check_trend()


@pytest.mark.long
def test_no_variant_is_dropped_from_the_latencies_and_the_curve_agrees_with_the_table(tmp_path, page, monkeypatch):
    monkeypatch.setattr(comparison, "_DRAWN_VARIANTS", 1)
    for at, factor in [*enumerate(range(1, 27)), (0, 9)]:
        writer = begun(tmp_path, "queries", series="s", variant={"layout": f"{'long-' * 15}{at}{'-long' * 15}"})
        latencies = factor * np.linspace(0.001, 0.01, 40)
        writer.append([sample(0)])
        writer.put_frame("queries", pd.DataFrame({"arrival": 0.0, "latency_seconds": latencies}))
        conclude(writer, "ok", 1, own_figures={"latency_p95_seconds": np.percentile(latencies, 95)})
    report(page, tmp_path)
    store = ballast.open_store(tmp_path)
    table = readable(decide(store, store.runs).groups[0].summary)
    assert [duration(column(page, label, "x")[95]) for label in table["variant"]] == table["p95 latency"].tolist()
    tools = "[view.model.x_scale.type, view.model.toolbar.active_drag.type]"
    assert of_figure(page, table["variant"][0], tools) == ["LogScale", "BoxZoomTool"]
    assert len(set(ticks(page, "spread", "left"))) == 26
    assert page.get_by_text("the first 1 of 26 variants").count()


@contextmanager
def serving(store, **options):
    async def serve():
        running, _, address = start(store, "127.0.0.1", 0, **options)
        addresses.append(address)
        await asyncio.to_thread(done.wait)
        running.stop(wait=False)

    addresses, done = [], threading.Event()
    thread = threading.Thread(target=lambda: asyncio.run(serve()))
    thread.start()
    try:
        yield until(lambda: addresses)[0]
    finally:
        done.set()
        thread.join()


def test_under_a_prefix_every_request_stays_under_it(tmp_path, browser):
    requests, prefix = [], "/user/a@b/proxy/1/"
    with serving(tmp_path, prefix=prefix) as address, browser.new_page() as page:
        page.on("request", lambda request: requests.append(request.url))
        show(page, address.rstrip("/"))
        page.get_by_text("No runs in").wait_for()
        small_run(tmp_path, "proxied")
        page.get_by_role("link", name="Live").click()
        page.get_by_role("heading", name="proxied: dask").wait_for()
        # As a proxy that takes the prefix off asks for it.
        assert f"{prefix}static/js/bokeh" in urlopen(address.replace(prefix, "/live")).read().decode()
    assert [url for url in requests if not url.startswith((address.rstrip("/"), "data:"))] == []

import shutil

import pytest
from playwright.sync_api import sync_playwright
from support import cli

from dask_ballast.experiments.recording import conclude
from dask_ballast.store.writer import RunWriter

NASTY = "</script><b>=1+1"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def stored_run(store, strategy, status, samples):
    writer = RunWriter(store, experiment=NASTY, strategy=strategy, settings={})
    rows = [
        (index / 10, worker, 4e8 if index == 7777 else 1e8, 0, 0, 5.0, index, 0, 0, 0.0, None)
        for index in range(samples)
        for worker in ("w0", NASTY)
    ]
    workers = [("w0", 0, "h", 1, 5e8, 0.0), (NASTY, 0, "h", 1, None, 0.0)]
    writer.append({"workers": workers, "samples": rows, "events": [(1.0, NASTY, "crash", NASTY, "exit code 3", None)]})
    conclude(writer, status, samples / 10, None if status == "ok" else NASTY)


def test_the_report_draws_offline_keeps_peaks_and_keeps_text_as_text(tmp_path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("no chromium on PATH")
    stored_run(tmp_path, "location", "ok", 20_000)
    stored_run(tmp_path, "random", "failed", 0)
    assert cli("report", "--store", tmp_path, "--output", tmp_path / "r.html").returncode == 0
    problems = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=QUIET).new_page(offline=True)
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("pageerror", problems.append)
        page.on("requestfailed", problems.append)
        page.goto((tmp_path / "r.html").as_uri())
        page.wait_for_function("window.Bokeh && Bokeh.documents.length && Bokeh.documents[0].is_idle")
        assert page.locator(".bk-Figure").count() == 6
        assert page.locator("h1").inner_text() == NASTY
        assert page.locator("b").count() == 0
        assert "0/1 (1 failed)" in page.locator("table").inner_text()
        drawn = page.evaluate(
            "Array.from(Bokeh.documents[0].roots()[0].renderers.find(r => r.name == 'w0').data_source.data.value)"
        )
    assert problems == []
    assert len(drawn) < 5000
    assert max(drawn) == 400

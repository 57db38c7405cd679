"""The page of one run, in Chromium."""

import math
import time

import numpy as np
import pandas as pd
import psutil
import pytest
from browsing import begun, column, columns, crash, drag, of_figure, point, sample, show, small_run, ticks
from support import cluster_client, kill, task_row, until

import dask_ballast as ballast
from dask_ballast.clusters import viewer
from dask_ballast.clusters.recording import conclude
from dask_ballast.prediction.results import Prediction
from dask_ballast.store import predictions
from dask_ballast.store.schema import RunInfo
from dask_ballast.store.tables import EventRow, TransferRow, WorkerRow

CAPTION = "view.model.center.find(it => it.name == 'caption').text"
LINES = "view.model.renderers.find(it => it.name == 'lines')"
WINDOW = "[view.model.x_range.start, view.model.x_range.end]"


def test_zoom_reaches_single_attempts_and_samples_and_outlasts_a_choice_of_workers(store, address, page):
    names = [f"w{at}" for at in range(10)]
    writer = begun(store, "many", workers=names)
    writer.append(sample(at / 10, "w9", 400 + at % 7) for at in range(6000))
    writer.append(sample(at, name, 10 + 10 * int(name[1:])) for at in (0, 600) for name in names[:9])
    writer.append(task_row(f"sum-{at}", "w9", at / 10, at / 10 + 0.05) for at in range(6000))
    conclude(writer, "ok", 600)
    show(page, f"{address}run?id={writer.run_id}")
    assert sorted(peaks[0] // 10 for peaks in columns(page, "memory", "peak")) == [7, 8, 9, 40]
    assert of_figure(page, "tasks", CAPTION).startswith("6,000 attempts, merged into")

    drag(page, "tasks", 0.5, 0.52)
    until(lambda: set(column(page, "tasks", "count")) == {1})
    start, end = of_figure(page, "tasks", WINDOW)
    expected = {f"sum-{at}" for at in range(6000) if at / 10 + 0.05 >= start and at / 10 <= end}
    assert set(column(page, "tasks", "key")) == expected
    assert {at / 10 for at in range(6000) if start <= at / 10 <= end} <= set(
        max(columns(page, "memory", "time"), key=len)
    )

    page.get_by_role("button", name="Remove item").first.click()
    until(lambda: len(columns(page, "memory", "time")) == 3)
    assert of_figure(page, "memory", WINDOW) == [start, end]
    page.mouse.dblclick(*point(page, "tasks", 0.6))
    until(lambda: sum(column(page, "tasks", "count")) == 6000)


def test_a_live_page_loses_no_drag_and_no_click_to_a_redraw(store, address, page):
    writer, frames = begun(store, "live", series="s", number=1, planned=2), []
    writer.append([sample(0), sample(10), task_row("sum-0", "w0", 0, 10)])
    page.on("websocket", lambda socket: socket.on("framereceived", lambda frame: frames.append(str(frame))))
    show(page, address + "live")

    def sent(words):
        until(lambda: page.evaluate("true") and any(words in frame for frame in frames))

    def join():
        """A new worker has every figure made anew."""
        writer.append([WorkerRow("w1", 0, "h", 1, 10**9, 10), sample(20, "w1"), sample(20)])
        sent("w1, limit")
        page.wait_for_timeout(350)  # Bokeh's own limit for a press

    drag(page, "tasks", 0.2, 0.4, join)
    until(lambda: len(columns(page, "memory", "time")) == 2)
    point(page, "tasks", 0.5)
    assert of_figure(page, "tasks", WINDOW) == pytest.approx([2, 4], abs=0.2)

    page.get_by_role("link", name="Link to this run").hover()
    page.mouse.down()
    conclude(writer, "ok", 20)
    sent("The sweep goes on")
    page.mouse.up()
    page.wait_for_url(f"**/run?id={writer.run_id}")


def test_memory_is_split_waits_are_on_the_timeline_and_queries_and_pairs_have_figures(store, address, page):
    writer = begun(store, "parts", "adaptive", ("w0", "w1"))
    writer.append([
        sample(0, megabytes=80, results=20), sample(1, megabytes=300, results=40),
        crash(2, "w0"), sample(4, megabytes=60), TransferRow(1, "w0", "w1", 3000), TransferRow(2, "w1", "w0", 4000),
        task_row("sum-0", "w0", 0.5, 1.5, 250e6), task_row("sum-1", "w1", 1, 2)._replace(status="refused"),
        EventRow(1, "w1", "held", "sum-1", facts='{"seconds": 0.006}'), EventRow(2, "w1", "refused", "sum-1"),
        EventRow(3, None, "too-large", "sum-2", "it fits no worker"),
    ])  # fmt: skip
    writer.update(RunInfo(waits=[("sum", "it did not fit", 2)], wait_spans=[("sum", "it did not fit", 1, 3)]))
    writer.put_frame("queries", pd.DataFrame({"arrival": 0.0, "latency_seconds": np.linspace(0.001, 0.006, 101)}))
    conclude(writer, "ok", 4, own_figures={"queries_per_second": 1234.0, "latency_p95_seconds": 0.00575})
    show(page, f"{address}run?id={writer.run_id}")

    def of_w0(field):
        return max(columns(page, "memory", field), key=len)

    assert [of_w0(part)[1] for part in ("results", "tasks", "unmanaged")] == [40, 200, 60]
    assert of_w0("time")[:3] == [0, 1, 2]
    assert [math.isnan(peak) for peak in of_w0("peak")] == [False, False, False, True, False]
    rates = f"{LINES}.data_source.data.ys.map(line => Array.from(line, Number.isNaN))"
    assert of_figure(page, "lines", rates) == [[True, False, False, True, True]]
    assert column(page, "limits", "y") == [500, 350, 400, 475]
    assert column(page, "waits", "start") == [1, 0.994]
    assert ["crash", "refused", "too-large"] in [sorted(kinds) for kinds in columns(page, "marks", "kind")]
    for words in ("sum waited 2.00 s: it did not fit", "1 task waited 6 ms", "an allocation refused", "1,234"):
        assert page.get_by_text(words).count()
    assert page.get_by_role("row", name="w0 and w1").inner_text().split("\t")[1:] == ["3 kB", "4 kB", "7 kB"]
    point(page, "pairs", 0.38, 0.13)
    page.locator(".bk-tooltip-row-value", has_text="7 kB").wait_for()
    assert column(page, "this run", "x")[95] == pytest.approx(0.00575)
    assert ticks(page, "answered", "below")[-1] == "6 ms"
    assert of_figure(page, "answered", "view.model.title.text.text").endswith("in steps of 0.12 ms")
    assert page.get_by_text("to the scheduler too").is_visible()


def test_the_live_view_follows_runs_marks_a_death_and_predicts_on_demand(store, server, page):
    own = {"distributed.worker.memory.spill": False, "distributed.worker.memory.pause": 0.9}
    with cluster_client(["400MB", "400MB"], **own) as client:
        with ballast.record(client, store=store, name="first") as run:
            show(page, server.address + "live")
            page.get_by_role("heading", name="first: dask").wait_for()
            # What it shows keeps up with what has been written. How closely is in the benchmarks.
            for _ in range(3):
                written = until(lambda: len(run.samples) and run.samples["time"].max())
                until(lambda written=written: max(column(page, "memory", "time"), default=0) > written)
            assert column(page, "limits", "y") == [400, 360, 380]
            kill(client, "w0")
            until(lambda: column(page, "marks", "kind") == ["crash"])
            ports = {connection.laddr.port for connection in psutil.Process(server.pid).net_connections()}
            assert ports == {int(server.address.rstrip("/").rpartition(":")[2])}
        client.wait_for_workers(2)
        with ballast.record(client, "round-robin", store=store, name="second") as run:
            client.gather(client.map(time.sleep, [0.05] * 8, pure=False))
    page.get_by_role("heading", name="second: round-robin ok").wait_for()
    page.get_by_label("Shape").fill("4 large")
    page.get_by_label("Shape").press("Enter")
    page.get_by_text("cannot read the size '4 large'").wait_for()
    page.get_by_label("Shape").fill("4x1GB")
    page.get_by_label("Strategy").select_option("dask")
    page.get_by_role("button", name="Predict").click()
    labels = until(lambda: column(page, "predicted", "label"), 60)
    assert labels == ["measured: 2x400MB, round-robin", "predicted 1: 4x1GB, dask"]
    assert column(page, "predicted", "value") == [
        run.info["figures"]["seconds"],
        predictions.saved(run.path, Prediction)[0].seconds,
    ]
    assert "not measured" in page.locator(".note", has_text="Hatched bars").inner_text()


def test_a_dashboard_beside_a_run_ends_on_the_finished_run_however_late_it_redraws(tmp_path, page, monkeypatch, capsys):
    # No timer fires during this test, and each look at the store takes longer than the server once had.
    slow = (
        "import time; from dask_ballast.dashboards import run_page, server; page = run_page.RunPage;"
        "page.period_seconds = 3600; refresh = page.final_refresh;"
        "page.final_refresh = lambda it: (time.sleep(0.8), refresh(it));"
        "server.main()"
    )
    monkeypatch.setattr(viewer, "_SERVER", ("-c", slow))
    with viewer.dashboard_beside(tmp_path, True):
        writer = begun(tmp_path, "beside")
        show(page, capsys.readouterr().err.split()[-1])
        page.get_by_role("heading", name="beside: dask running").wait_for()
        conclude(writer, "ok", 1)
    page.get_by_role("heading", name="beside: dask ok").wait_for()
    page.get_by_text(f"ballast dashboard --store {tmp_path}").wait_for()
    assert page.get_by_text("connection was lost").count() == 0
    assert f"ballast dashboard --store {tmp_path}" in capsys.readouterr().err


def test_between_the_runs_of_a_sweep_the_page_says_that_it_goes_on(store, address, page):
    small_run(store, "sweep", series="sweep", number=1, planned=2)
    show(page, address + "live")
    page.get_by_text("The sweep goes on").wait_for()
    small_run(store, "sweep", series="sweep", number=2, planned=2)
    page.get_by_text("number 2 of 2").wait_for()
    assert page.get_by_text("The sweep goes on").count() == 0

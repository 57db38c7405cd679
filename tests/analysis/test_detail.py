"""Zoomed excerpts, against the run's own tables."""

import numpy as np
import pytest
from browsing import begun, sample
from support import task_row

from dask_ballast import Run
from dask_ballast.analysis import detail, overview
from dask_ballast.analysis.detail import Detail
from dask_ballast.analysis.overview import Overview
from dask_ballast.clusters.recording import conclude
from dask_ballast.clusters.waits import WaitSpans


@pytest.mark.parametrize("state", ["running", "small", "large"])
def test_any_window_keeps_every_peak_and_attempt_and_a_narrow_one_every_row(tmp_path, monkeypatch, state):
    monkeypatch.setattr(overview, "LARGE_ROWS", 0 if state == "large" else 10**9)
    monkeypatch.setattr(detail, "_QUICK_ROWS", 2000)
    random, writer = np.random.default_rng(0), begun(tmp_path, "e", workers=("w0", "w1"))
    for name in ("w0", "w1"):
        writer.append(sample(at / 10, name, size) for at, size in enumerate(random.integers(60, 400, 5000).tolist()))
        writer.append(task_row(f"sum-{name}-{at}", name, at / 10, at / 10 + 0.08) for at in range(5000))
    if state != "running":
        conclude(writer, "ok", 500)
    run = Run(writer.path)
    whole, samples, tasks = Overview(run), run.samples, run.tasks
    zoom = Detail(whole)
    for start, end in ((100, 300), (250.03, 253.03), (600, 700)):
        part, true = zoom.within(start, end), samples[samples["time"].between(start, end)]
        shown = part.samples[part.samples["time"].between(start, end)]
        bars = part.bars[(part.bars["stop"] >= start) & (part.bars["start"] <= end)]
        attempts = tasks[(tasks["stop"] >= start) & (tasks["start"] <= end)]
        assert bars["count"].sum() == len(attempts)
        if end - start > 100:
            assert shown["memory_bytes"].max() == true["rss_bytes"].max()
            assert len(shown) > whole.samples["time"].between(start, end).sum()
        elif len(true):
            assert (len(shown), set(bars["key"])) == (len(true), set(attempts["key"]))
    writer.close()


def test_totals_of_waiting_become_spans_whose_number_is_bounded():
    spans = WaitSpans()
    for now, total in ((1, 0.25), (1.25, 0.5), (5, 0.5), (9, 1.5)):
        found = spans.see([("sum", "no room", total)], now)
    assert found == [("sum", "no room", 0.75, 1.25), ("sum", "no room", 8, 9)]
    for at in range(2, 700):
        found = spans.see([("sum", "no room", at)], 10 * at)
    assert len(found) <= 501
    assert (found[0][2], found[-1][3]) == (0.75, 6990)

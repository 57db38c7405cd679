"""From a task to the line of code, on one cluster that no test harms."""

import subprocess
import sys
import threading
import time
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Event, get_worker, wait
from support import cluster_client, hold

import dask_ballast as ballast
from dask_ballast.analysis.explain.lines import lines
from dask_ballast.analysis.overview import Overview
from dask_ballast.analysis.runs import evidence
from dask_ballast.dashboards.script import script_html
from dask_ballast.monitor.lines.frames import OWN
from dask_ballast.monitor.lines.origins import noting

MB = 1_000_000
SOURCE = Path(__file__).read_text().splitlines()


def line_of(word):
    (number,) = [at for at, text in enumerate(SOURCE, 1) if text.endswith(f"# {word}")]
    return number


def findings(run):
    return {finding.kind: finding for finding in run.explain().findings}


@pytest.fixture(scope="module")
def client():
    with cluster_client([{"memory": "1500MB", "threads": 3}, "1GB"]) as client:
        yield client


def fused():
    points = da.ones((4000, 1), chunks=-1)
    shifted = points + 1
    gaps = shifted - np.arange(8000.0)  # broadcast <b>
    return gaps.min(axis=1).sum()


def test_the_hungry_part_of_a_fused_task_is_named_and_shown(client, tmp_path):
    with dask.config.set({"ballast.store-source": "verbatim"}), ballast.record(client, store=tmp_path) as run:
        fused().compute()  # first call
        client.submit(abs, -1, key="second").result()
    first = run.lines.iloc[0]
    assert (first["file"], first["line"]) == (__file__, line_of("broadcast <b>"))
    assert first["text"].startswith("gaps = ")
    assert first["peak_bytes"] == pytest.approx(256 * MB, rel=0.2)
    assert run.calls["at"][0] == f"{__file__}:{line_of('first call')}"
    assert set(run.tasks.query("call == 2")["key"]) == {"second"}
    assert f"{__file__}:{first['line']}" in str(run.explain())
    page = script_html(Overview(run))
    assert "broadcast &lt;b&gt;" in page
    assert "chunk_min" in page.partition("broadcast &lt;b&gt;")[2].partition("</details>")[0]


def test_noting_lines_changes_neither_keys_nor_fusion():
    def keys():
        table = dd.from_pandas(pd.DataFrame({"a": range(9)}), npartitions=3)
        return set(dask.optimize(fused())[0].dask), set((table[table.a > 2].a + 1).sum().optimize().dask)

    plain = keys()
    with noting():
        assert keys() == plain


def test_a_line_inside_a_function_is_named_and_its_text_can_be_kept_out(client, tmp_path):
    def work():
        small = np.ones(MB)
        large = np.ones(40 * MB)  # inside
        time.sleep(0.3)  # resting
        return len(small) + len(large)

    with dask.config.set({"ballast.store-source": False}), ballast.record(client, store=tmp_path) as run:
        dask.delayed(work)().compute()  # delayed
    lines = run.lines.set_index("line")
    assert lines.index[:2].tolist() == [line_of("inside"), line_of("delayed")]
    assert lines["seconds"][line_of("resting")] > 0.05
    assert lines["text"].isna().all()
    assert b"np.ones" not in run.path.read_bytes()


def test_a_shuffle_keeps_its_line_through_the_optimiser_and_two_are_no_skew(client, tmp_path):
    table = dd.from_pandas(pd.DataFrame({"a": range(400_000), "b": 1.0}), npartitions=4)
    with ballast.record(client, store=tmp_path) as run:
        quick = table.shuffle("a", shuffle_method="p2p")  # shuffle
        quick.map_partitions(len).sum().compute()
        wait([client.submit(time.sleep, 0, key=("stage-a1", index)) for index in range(5)])
        wait(client.submit(time.sleep, 0.8, key=("stage-b2", 0)))
    sending = run.tasks.query("call == 1 and prefix.str.contains('transfer')")
    assert set(sending["made_at"]) == {f"{__file__}:{line_of('shuffle')}"}
    assert run.lines.set_index("line")["network_bytes"][line_of("shuffle")] > MB / 4
    assert not [found for found in run.explain().findings if found.kind == "skew" and "stage" in found.text]


def test_memory_and_time_beside_a_task_go_to_whoever_took_them(client, tmp_path):
    class Hoarder:
        def grow(self):
            self.kept = np.ones(300 * MB, np.uint8)  # hoard
            time.sleep(0.05)

    def parent():
        subprocess.run([sys.executable, "-S", "-c", "import time; x = b'x' * 10**8; time.sleep(0.4)"], check=True)

    def helped():
        def spin():
            while time.thread_time() < 0.4:
                np.sin(np.arange(10_000.0))

        (thread := threading.Thread(target=spin)).start()
        thread.join()

    with ballast.record(client, store=tmp_path) as run:
        began, done = Event(client=client), Event(client=client)
        actor = client.submit(Hoarder, actor=True, workers=["w1"]).result()
        sleeper = client.submit(lambda: (began.set(), done.wait()), key="sleeper", workers=["w1"])
        began.wait()
        actor.grow().result()
        done.set()
        wait([sleeper, client.submit(parent, workers=["w1"]), client.submit(helped, workers=["w1"])])
    tasks, found = run.tasks.set_index("prefix"), findings(run)
    assert tasks["need_bytes"]["sleeper"] < 60 * MB
    assert found["actor"].places[0].line == line_of("hoard")
    assert tasks["need_bytes"]["parent"] >= tasks["child_bytes"]["parent"] > 95 * MB
    assert "parent" in found["children"].text
    assert tasks["cpu_seconds"]["helped"] > 0.25


def test_a_kind_whose_peaks_are_all_shared_is_still_the_hungriest(client, tmp_path):
    with ballast.record(client, store=tmp_path) as run:
        wait(client.submit(hold, 1, 0, key="large-0", workers=["w0"]))
        wait(client.submit(hold, 20, 0, key="small", workers=["w0"]))
        done = Event(client=client)
        idler = client.submit(done.wait, key="idler", workers=["w0"])
        wait(client.submit(hold, 400, 0, key="large-1", workers=["w0"]))
        done.set()
        wait(idler)
    assert "inputs: large (400 MB)" in findings(run)["hungry"].text
    assert run.lines["peak_bytes"][0] == run.tasks["need_bytes"].max()


def test_a_failed_task_is_kept_with_its_line_whatever_its_text(client, tmp_path):
    def fail():
        raise OSError("no caf\udce9.csv at https://me:hunter" + "2@example.org")  # raises

    with pytest.raises(OSError), ballast.record(client, store=tmp_path) as run:
        client.submit(fail, key="reader").result()
    error = findings(run)["error"]
    assert error.text.startswith("reader failed with OSError")
    assert error.places[0].line == line_of("raises")
    assert "caf?.csv" in ballast.open_store(tmp_path).runs["error"][0]
    assert b"hunter" + b"2" not in run.path.read_bytes()


def test_a_worker_that_warms_up_has_no_leak(client, tmp_path):
    def warm_up():
        for _ in range(12):
            get_worker().__dict__.setdefault("cache", []).append(np.ones(4 * MB, np.uint8))
            time.sleep(0.06)

    with ballast.record(client, store=tmp_path, interval=0.05) as run:
        wait([client.submit(warm_up, workers=["w1"], pure=False) for _ in range(2)])
    assert np.ptp(run.samples.query("worker == 'w1'")["rss_bytes"]) > 80 * MB
    assert "growth" not in findings(run)


def test_an_overflow_has_its_line_and_its_cost(client, tmp_path):
    column = da.ones((21_000, 1), chunks=-1) * 2
    with pytest.warns(UserWarning, match="Ballast"), ballast.record(client, "adaptive", store=tmp_path) as run:
        table = column - np.arange(10_000.0)  # overflows
        table.max(axis=1).sum().compute()
    found = findings(run)["overflowed"]
    assert [(it.line, it.guessed) for it in found.places] == [(line_of("overflows"), False)]
    assert "which cost at most" in found.text
    assert run.lines.loc[0, "line"] == line_of("overflows")
    assert run.lines.loc[0, "peak_bytes"] >= 1630 * MB
    assert run.lines.loc[0, "overflow_bytes"] > 0 < run.lines.loc[0, "overflow_seconds"]


@pytest.mark.parametrize(("factor", "first"), [(1.001, "taken"), (1.5, "after")])
def test_a_guess_comes_before_a_certain_line_only_if_it_is_hungrier(client, tmp_path, factor, first):
    def spread():
        table = np.ones(40_000_000)  # taken
        return table.sum()  # after

    with ballast.record(client, "adaptive", store=tmp_path) as run:
        client.submit(spread, pure=False).result()
    seen = evidence(run)
    seen.tasks = seen.tasks.assign(rose_at=f"{__file__}:{line_of('taken')}", rose_guessed=False)
    guess = seen.tasks.nlargest(1, "need_bytes").assign(
        rose_at=f"{__file__}:{line_of('after')}", rose_guessed=True, need_bytes=lambda it: it["need_bytes"] * factor
    )
    seen.tasks = pd.concat([seen.tasks, guess], ignore_index=True)
    assert lines(seen).loc[0, "line"] == line_of(first)


def test_a_package_installed_beside_a_script_is_not_the_users_code(tmp_path, monkeypatch):
    (tmp_path / "heavy-1.0.dist-info").mkdir()
    (tmp_path / "heavy-1.0.dist-info" / "RECORD").write_text("heavy/core.py,sha256=x,1\nsingle.py,sha256=x,1\n")
    monkeypatch.syspath_prepend(tmp_path)
    names = ("heavy/core.py", "single.py", "job.py", "heavy_job/steps.py")
    assert [bool(OWN[str(tmp_path / name)]) for name in names] == [False, False, True, True]
    assert not OWN[sys.modules[ballast.record.__module__].__file__]

import sqlite3
import subprocess
import sys
from contextlib import closing

import pandas as pd
import pytest

import dask_ballast as ballast
from dask_ballast.store.schema import RunInfo
from dask_ballast.store.tables import WorkerRow
from dask_ballast.store.writer import RunWriter


def new_run(store, **meta):
    return RunWriter(store, RunInfo(experiment="e", strategy="dask", settings={}, **meta))


def test_rows_and_results_read_back_with_their_types(tmp_path):
    result = pd.DataFrame({"vertex": ["a", "=1+1"], "score": [2**62, 1]})
    with closing(new_run(tmp_path)) as writer:
        writer.append([WorkerRow("w0", 0, "host", 2, None, 0.0), WorkerRow("w1", 0, "host", 1, 10**9, 0.5)])
        writer.put_frame("result", result)
    run = ballast.open_store(tmp_path).run(writer.run_id)
    assert run.workers["threads"].tolist() == [2, 1]
    assert run.workers["memory_limit_bytes"].isna().tolist() == [True, False]
    pd.testing.assert_frame_equal(run.result, result)
    assert {"attempt", "peak_bytes"} <= set(run.tasks.columns)
    assert {"distributed", "dask-ballast"} <= run.info["versions"].keys()


def test_runs_are_listed_oldest_first_with_their_swept_keys(tmp_path):
    writers = [new_run(tmp_path, variant={"top": top}) for top in range(5)]
    for writer in writers:
        writer.close()
    runs = ballast.open_store(tmp_path).runs
    assert runs["run_id"].tolist() == [writer.run_id for writer in writers]
    assert runs["top"].tolist() == list(range(5))


def test_a_run_whose_writer_died_is_interrupted(tmp_path):
    code = (
        "import os, pathlib, sys; from dask_ballast.store.writer import RunWriter;"
        "RunWriter(pathlib.Path(sys.argv[1]), {'experiment': None, 'strategy': 'dask'}); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)
    assert ballast.open_store(tmp_path).runs["status"].tolist() == ["interrupted"]


def test_a_damaged_or_newer_file_harms_no_other_run(tmp_path):
    good, newer = new_run(tmp_path), new_run(tmp_path)
    good.close()
    newer.close()
    with closing(sqlite3.connect(newer.path)) as db:
        db.execute("PRAGMA user_version = 99")
    (tmp_path / "damaged.sqlite").write_text("not a database, though it is long enough to be one" * 9)
    store = ballast.open_store(tmp_path)
    with pytest.warns(UserWarning, match="upgrade dask-ballast|restore or delete") as caught:
        assert store.runs["run_id"].tolist() == [good.run_id]
    assert len(caught) == 2

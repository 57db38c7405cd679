import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

import dask_ballast as ballast
from dask_ballast.analysis.overview import Overview
from dask_ballast.store import reader
from dask_ballast.store.enums import Cause, EventKind, RunStatus
from dask_ballast.store.schema import RunInfo
from dask_ballast.store.tables import FRAMES, TABLES, TaskRow
from dask_ballast.store.writer import RunWriter

DOCS = (Path(__file__).parents[2] / "docs" / "recording.md").read_text()
# In a process of its own, because tables are registered before anything reads the list.
WITH_TOYS = """
from pathlib import Path
import sys
from dask_ballast.store.tables import TABLES
from toy_table import ToyRow

TABLES["toys"] = (ToyRow, "time")

import dask_ballast as ballast
from dask_ballast.store.writer import RunWriter

store = ballast.open_store(sys.argv[1])
older = store.run(store.runs["run_id"][0])
assert older.toys.empty and list(older.toys) == list(ToyRow._fields)
writer = RunWriter(store.path, {"experiment": "toys", "strategy": "dask"})
writer.append([ToyRow(2.0, "red", None), ToyRow(1.0, "blue", 3, broken=True)])
writer.close()
assert store.run(writer.run_id).toys["colour"].tolist() == ["blue", "red"]
store.export(store.path / "out", format="parquet")
"""


def written(store, *rows):
    with closing(RunWriter(store, RunInfo(experiment="e", strategy="dask", settings={}))) as writer:
        writer.append(rows)
    return ballast.Run(writer.path)


def test_a_new_table_is_one_module_and_one_registration(tmp_path):
    written(tmp_path)
    subprocess.run([sys.executable, "-c", WITH_TOYS, tmp_path], check=True, cwd=Path(__file__).parent)
    expected = pd.DataFrame(
        {"time": [1.0, 2.0], "colour": ["blue", "red"], "count": [3, None], "broken": [True, False]}
    )
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out" / "toys.parquet").drop(columns="run_id"), expected)


def test_what_an_older_file_lacks_reads_as_empty_or_null(tmp_path):
    row = TaskRow(
        "a", "a", "w0", intended_worker=None, start=0.0, stop=1.0, status="ok", input_bytes=0, peak_shared=None
    )
    whole, older = written(tmp_path, row), written(tmp_path, row)
    with closing(sqlite3.connect(older.path)) as db:
        for column in ("intended_worker", "peak_shared", "step", "cpu_seconds"):
            db.execute(f"ALTER TABLE tasks DROP COLUMN {column}")
        db.execute("DROP TABLE steps")
    pd.testing.assert_frame_equal(older.tasks, whole.tasks)
    pd.testing.assert_frame_equal(older.steps, whole.steps)
    assert reader.count_rows(older.path) == 1
    assert Overview(older).steps.empty


@pytest.mark.parametrize("table", sorted({*TABLES, "dependencies"} - {"submissions"}))
def test_the_docs_list_the_columns_of_each_table(tmp_path, table):
    (listed,) = re.findall(rf"^\| `run\.{table}` \|[^|]*\|(.*)", DOCS, re.MULTILINE)
    assert set(re.findall(r"`(\w+)`", re.sub(r"\(.*?\)", "", listed))) == set(getattr(written(tmp_path), table))


def test_the_docs_name_every_event_status_and_table_of_a_workload():
    words = [*EventKind, *Cause, *RunStatus, *(f"run.{name}" for name in FRAMES)]
    assert not [word for word in words if f"`{word}`" not in DOCS]

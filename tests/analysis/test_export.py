import json

import openpyxl
import pandas as pd
import pytest
from support import task_row

import dask_ballast as ballast
from dask_ballast.analysis.export import workbook
from dask_ballast.clusters.recording import conclude
from dask_ballast.store.schema import RunInfo
from dask_ballast.store.tables import SampleRow, WorkerRow
from dask_ballast.store.writer import RunWriter


@pytest.fixture
def store(tmp_path):
    for experiment, vertex in (("=1+1", 7), ("other", "ann")):
        writer = RunWriter(tmp_path / "runs", RunInfo(experiment=experiment, strategy="dask", settings={}))
        samples = [SampleRow(time / 7, "=w", 10**8, 0, 0, None, 5, 6, 0, 0.0, None) for time in range(3)]
        tasks = [task_row("=t", "=w", 0.5, 0.75)]
        writer.append([WorkerRow("=w", 0, "host", 1, None, 0.0), *samples, *tasks])
        writer.put_frame("result", pd.DataFrame({"vertex": [vertex]}))
        conclude(writer, "ok", 1.0)
    return ballast.open_store(tmp_path / "runs")


def test_parquet_reads_back_as_stored(store, tmp_path):
    store.export(tmp_path / "one", "other", format="parquet")
    for name in ("workers", "samples", "tasks", "result"):
        found = pd.read_parquet(tmp_path / "one" / f"{name}.parquet").drop(columns="run_id")
        pd.testing.assert_frame_equal(found, getattr(store.run("latest"), name), check_exact=True)
    store.export(tmp_path / "all", format="parquet")
    assert pd.read_parquet(tmp_path / "all" / "result.parquet")["vertex"].tolist() == ["7", "ann"]


def test_names_stay_text_in_a_workbook_a_csv_and_json(store, tmp_path):
    for name in ("xlsx", "csv", "json"):
        store.export(tmp_path / f"out.{name}", format=name)
    book = openpyxl.load_workbook(tmp_path / "out.xlsx")
    assert book.sheetnames[:2] == ["summary", "runs"]
    assert [book["summary"]["A2"].value, book["runs"]["B2"].value, book["workers"]["B2"].value] == [
        "=1+1",
        "=1+1",
        "=w",
    ]
    assert not [cell for sheet in book for row in sheet for cell in row if cell.data_type == "f"]
    assert pd.read_csv(tmp_path / "out.csv" / "workers.csv")["worker"].tolist() == ["'=w"] * 2
    assert json.loads((tmp_path / "out.json").read_text())["runs"][0]["experiment"] == "=1+1"


def test_too_many_rows_for_excel_are_refused_with_a_way_out(store, tmp_path, monkeypatch):
    monkeypatch.setattr(workbook, "EXCEL_ROWS", 5)
    with pytest.raises(ballast.BallastError, match=r"samples has 6 rows.*parquet"):
        store.export(tmp_path / "out.xlsx", format="xlsx")
    assert not (tmp_path / "out.xlsx").exists()


def test_a_trace_has_each_attempt_in_microseconds_and_markdown_has_each_experiment(store, tmp_path):
    store.export(tmp_path / "trace.json", "other", format="trace")
    (span,) = [
        event for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if event["ph"] == "X"
    ]
    assert (span["ts"], span["dur"]) == (500_000, 250_000)
    store.export(tmp_path / "summary.md", format="markdown")
    lines = (tmp_path / "summary.md").read_text().splitlines()
    assert [line for line in lines if line.startswith("#")] == ["## =1+1", "## other"]


def with_results(folder, *results):
    for result in results:
        writer = RunWriter(folder, RunInfo(experiment="e", strategy="dask", settings={}))
        writer.put_frame("result", pd.DataFrame(result))
        conclude(writer, "ok", 1.0)
    return ballast.open_store(folder)


def test_integers_stay_exact_beside_runs_that_lack_their_column(tmp_path):
    store = with_results(tmp_path, {"id": [2**60 + 1], "value": [2**63 - 1]}, {"value": [0.5], "run_id": ["mine"]})
    store.export(tmp_path / "out", format="parquet")
    found = pd.read_parquet(tmp_path / "out" / "result.parquet")
    assert found["id"].dropna().tolist() == [2**60 + 1]
    assert found["value"].tolist() == [str(2**63 - 1), "0.5"]
    assert found["run_id"].tolist() == store.runs["run_id"].tolist()
    with pytest.warns(UserWarning, match="also holds result.parquet"):
        store.export(tmp_path / "out", format="parquet", tables="tasks")


def test_bytes_categories_and_headers_of_a_result_are_written_as_text(tmp_path):
    store = with_results(tmp_path, {"=2+2": pd.Categorical(["=1+1"]), "raw": [b"\xff\x00"]})
    for name in ("csv", "json", "xlsx"):
        store.export(tmp_path / f"out.{name}", format=name)
    assert pd.read_csv(tmp_path / "out.csv" / "result.csv").iloc[0, 1:].to_dict() == {"'=2+2": "'=1+1", "raw": "ff00"}
    assert json.loads((tmp_path / "out.json").read_text())["result"][0]["raw"] == "ff00"

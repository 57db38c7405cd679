"""What a job returns, and each export of it, keep every value."""

import csv
import json
from contextlib import closing

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dask_ballast as ballast
from dask_ballast.store.writer import RunWriter
from dask_ballast.workloads.job_result import as_table

COLUMNS = {
    "integer": (st.integers(-(2**63), 2**63 - 1), int),
    "float": (st.floats(allow_nan=False), float),
    "text": (st.text(st.characters(categories=["L", "N", "P"]) | st.sampled_from(" \n"), min_size=1), str),
    "moment": (st.integers(-(10**18), 10**18).map(pd.Timestamp), pd.Timestamp),
}


def stored(folder, table):
    with closing(RunWriter(folder, {"experiment": "e", "strategy": "dask", "settings": {}})) as writer:
        writer.put_frame("result", table)
        writer.update({"status": "ok", "figures": {"seconds": 1.0}})
    return ballast.open_store(folder)


def read_back(output, form):
    """By other readers than the writers' own."""
    if form == "parquet":
        return pd.read_parquet(output / "result.parquet").to_dict("records")
    if form == "json":
        return json.loads(output.read_text())["result"]
    if form == "xlsx":
        with output.open("rb") as file:
            names, *rows = openpyxl.load_workbook(file)["result"].values
        return [dict(zip(names, row, strict=True)) for row in rows]
    with (output / "result.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    return [row | {"text": row["text"][row["text"].startswith(("'-", "'@")) :]} for row in rows]


@settings(max_examples=15)
@given(st.lists(st.fixed_dictionaries({name: it[0] for name, it in COLUMNS.items()}), min_size=1, max_size=8))
def test_a_random_table_comes_back_from_every_export_unchanged(tmp_path_factory, rows):
    rows = [row | {"text": row["text"].lstrip("'") or "a"} for row in rows]
    store = stored(folder := tmp_path_factory.mktemp("store"), pd.DataFrame(rows))
    for form in ("parquet", "json", "xlsx", "csv"):
        store.export(folder / form, format=form, tables="result")
        back = read_back(folder / form, form)
        assert [{name: kind(row[name]) for name, (_, kind) in COLUMNS.items()} for row in back] == rows, form


@pytest.mark.parametrize(
    ("answer", "table"),
    [
        (np.arange(2000), {"value": list(range(2000))}),
        (np.eye(2), {"0": [1, 0], "1": [0, 1]}),
        (np.ones((1, 1, 2)), {"axis_0": [0, 0], "axis_1": [0, 0], "axis_2": [0, 1], "value": [1, 1]}),
        ([2**62 + 1, None], {"value": [2**62 + 1, None]}),
        ([(1, "a"), (2, "b")], {"0": [1, 2], "1": ["a", "b"]}),
        ([{"a": 1}, {"a": 2}], {"a": [1, 2]}),
        ({"a": [1, 2], "b": ["x", "y"]}, {"a": [1, 2], "b": ["x", "y"]}),
        ({"rows": 3, "columns": 4}, {"key": ["rows", "columns"], "value": [3, 4]}),
        (pd.Series([7, 8, 9], name="n")[1:], {"index": [1, 2], "n": [8, 9]}),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), {"a": [1], "a.1": [2]}),
        (2.5, {"value": [2.5]}),
    ],
)
@pytest.mark.filterwarnings("error")
def test_what_is_a_table_is_kept_as_one(answer, table, tmp_path):
    assert stored(tmp_path, as_table(answer)).run("latest").result.to_dict("list") == table


def test_a_value_that_cannot_be_kept_is_said():
    with pytest.warns(UserWarning, match="kept as text"):
        assert as_table([2**70, 1j])["value"].tolist() == [str(2**70), "1j"]

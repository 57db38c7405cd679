import json
import sqlite3
from contextlib import closing

import pytest

import dask_ballast as ballast
from dask_ballast.store.tables import EventRow
from dask_ballast.store.texts import masked, masked_arguments
from dask_ballast.store.writer import RunWriter


def test_a_store_with_an_undecodable_byte_in_it_opens_and_exports(tmp_path):
    with closing(RunWriter(tmp_path, {"experiment": "e", "strategy": "dask", "settings": {}})) as writer:
        writer.append([EventRow(0.0, None, "missing-data", detail="caf\udce9 é")])
    with closing(sqlite3.connect(writer.path)) as db, db:
        db.execute("REPLACE INTO meta VALUES ('error', ?)", (json.dumps("caf\udce9 \U0001f600"),))
    store = ballast.open_store(tmp_path)
    assert store.runs["error"].tolist() == ["caf? \U0001f600"]
    assert store.run(writer.run_id).events["detail"].tolist() == ["caf? é"]
    store.export(tmp_path / "out", format="csv")


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("--year 2020 --token abc in.csv", "--year 2020 --token *** in.csv"),
        ("--api-key=abc DB_PASSWORD=abc --max-tokens 5", "--api-key=*** DB_PASSWORD=*** --max-tokens 5"),
        (
            "postgres://me:abc@host/db https://host/a?sig=abc&n=1",
            "postgres://me:***@host/db https://host/a?sig=***&n=1",
        ),
        ("--no-auth --author Poe", "--no-auth --author Poe"),
    ],
)
def test_arguments_that_look_like_secrets_are_masked(given, kept):
    assert masked_arguments(given.split()) == kept.split()


def test_secrets_in_code_are_masked_and_the_rest_is_kept():
    assert (
        masked("""read(path, {"key": "abc", 'secret': 'abc'})""") == """read(path, {"key": "***", 'secret': '***'})"""
    )
    assert masked('PASSWORD = "abc"') == 'PASSWORD = "***"'
    plain = 'client.submit(f, token, key="sum").merge(other, on="id")'
    assert masked(plain) == plain

import json
import sqlite3
from contextlib import closing

import dask_ballast as ballast
from dask_ballast.store.tables import EventRow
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

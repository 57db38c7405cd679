"""A reader on another host, where locks are each host's own. A copy, which has no locks, stands for its view."""

import json
import shutil
import sqlite3
import time
from contextlib import closing

from browsing import begun, sample

import dask_ballast as ballast
from dask_ballast.store import opening


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_a_run_in_the_middle_of_a_batch_is_read_as_it_was_before_and_left_untouched(tmp_path):
    writer = begun(tmp_path / "here", "live")
    writer.append(sample(time) for time in range(10))
    with closing(sqlite3.connect(writer.path)) as db:
        db.execute("PRAGMA cache_size = 1")  # so that half the batch reaches the file
        db.executemany("INSERT INTO samples (time, worker) VALUES (?, ?)", [(at, "w" * 500) for at in range(2000)])
        shutil.copytree(tmp_path / "here", tmp_path / "there")
    before = contents(tmp_path / "there")
    assert len(before) == 2
    assert ballast.open_store(tmp_path / "there").run(writer.run_id).samples["time"].tolist() == list(range(10))
    assert contents(tmp_path / "there") == before


def test_a_query_during_which_the_file_changes_is_asked_again(tmp_path):
    writer = begun(tmp_path / "here", "live")
    seen, answers = shutil.copy(writer.path, tmp_path / "seen.sqlite"), []

    def count(db):
        answers.append(db.execute("SELECT count(*) FROM samples").fetchone()[0])
        if len(answers) == 1:
            writer.append(sample(time) for time in range(500))
            seen.write_bytes(writer.path.read_bytes())
        return answers[-1]

    assert opening.read(seen, count) == 500


def test_another_hosts_run_is_live_though_its_clock_is_hours_behind(tmp_path):
    writer = begun(tmp_path, "live")

    def status(silent_seconds):
        facts = {"writer": {"host": "another", "pid": 1, "born": 0}, "written": time.time() - silent_seconds}
        with closing(sqlite3.connect(writer.path)) as db, db:
            db.executemany("REPLACE INTO meta VALUES (?, ?)", [(key, json.dumps(it)) for key, it in facts.items()])
        return ballast.Run(writer.path).status

    assert [status(14 * 3600), status(8 * 24 * 3600)] == ["running", "interrupted"]

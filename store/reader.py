"""Reads one run's file, finished or not."""

from __future__ import annotations

import io
import json
import sqlite3
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from dask_ballast.store import provenance
from dask_ballast.store.enums import RunStatus
from dask_ballast.store.errors import BallastError
from dask_ballast.store.schema import APPLICATION_ID, FORMAT_VERSION, SUFFIX
from dask_ballast.store.tables import TABLES, columns
from dask_ballast.store.texts import from_json

# Without nulls, and with them.
_DTYPES = {"INTEGER": ("int64", "float64"), "REAL": ("float64", "float64"), "BOOLEAN": ("bool", "boolean")}
Known = dict[Path, tuple[tuple[int, int], dict[str, Any]]]


def list_runs(store: Path, known: Known | None = None) -> list[tuple[Path, dict[str, Any]]]:
    """Each run's file and facts, oldest first. A file that cannot be read is reported and left out.

    ``known`` remembers the runs that have ended, so that the next call opens only the others.
    """
    if not store.is_dir():
        raise BallastError(f"{store}: no such store; name the folder that holds your runs")
    runs, known = [], {} if known is None else known
    for path in store.glob(f"*{SUFFIX}"):
        try:
            stamp = stamp_of(path)
            if path not in known or known[path][0] != stamp or known[path][1]["status"] == RunStatus.RUNNING:
                known[path] = (stamp, read_meta(path))
            runs.append((path, known[path][1]))
        except BallastError as error:
            if path.exists():  # else it was pruned just now
                warnings.warn(str(error), stacklevel=2)
    return sorted(runs, key=lambda run: run[1]["started"])


def stamp_of(path: Path) -> tuple[int, int]:
    """Changes when the file does."""
    try:
        status = path.stat()
    except OSError as error:
        raise BallastError(f"{path}: cannot be read ({error.strerror}); restore or delete the file") from None
    return status.st_mtime_ns, status.st_size


def find_run(store: Path, run: str) -> Path:
    """The file of the run with this id, or of the last to have ended for ``"latest"``."""
    path = store / f"{run}{SUFFIX}"
    if Path(run).name == run and path.is_file():
        return path
    runs = list_runs(store)
    ended = [path for path, meta in runs if meta["status"] != RunStatus.RUNNING]
    if run == "latest" and ended:
        return ended[-1]
    raise BallastError(f"{store}: holds no run {run!r}; 'ballast runs' lists those that it has")


def read_meta(path: Path) -> dict[str, Any]:
    with _opened(path) as db:
        meta = {key: from_json(text) for key, text in db.execute("SELECT key, json FROM meta")}
    if not {"status", "started", "writer", "written"} <= meta.keys():
        raise BallastError(f"{path}: is damaged (its description is missing); restore or delete the file")
    if meta["status"] == RunStatus.RUNNING and not provenance.writer_is_alive(meta["writer"], meta["written"]):
        meta["status"] = RunStatus.INTERRUPTED.value
    return meta


def count_rows(path: Path) -> int:
    with _opened(path) as db:
        tables = [table for table in TABLES if _stored_columns(db, table)]
        return sum(db.execute(f"SELECT max(rowid) FROM {table}").fetchone()[0] or 0 for table in tables)


def read_table(path: Path, table: str, after: int = 0, limit: int = -1) -> pd.DataFrame:
    """In the order of writing, without the first ``after`` rows. What an older file lacks is empty or null."""
    with _opened(path) as db:
        stored = _stored_columns(db, table)
        listed = ", ".join(f'"{name}"' if name in stored else "NULL" for name in columns(table))
        query = f"SELECT {listed} FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT ?"
        frame = pd.DataFrame(db.execute(query, (after, limit)).fetchall() if stored else [], columns=[*columns(table)])
    numeric = {name: _DTYPES[kind] for name, kind in columns(table).items() if kind != "TEXT"}
    return frame.astype({name: nulls if frame[name].hasnans else whole for name, (whole, nulls) in numeric.items()})


def select(path: Path, query: str, *values: Any) -> pd.DataFrame:
    """The answer to a query, for sums and excerpts of tables that are too long to read whole."""
    with _opened(path) as db:
        cursor = db.execute(query, values)
        return pd.DataFrame(cursor.fetchall(), columns=[column[0] for column in cursor.description])


def _stored_columns(db: sqlite3.Connection, table: str) -> set[str]:
    return {name for (name,) in db.execute("SELECT name FROM pragma_table_info(?)", (table,))}


def read_submissions(path: Path) -> list[tuple[float, dict[str, Any]]]:
    with _opened(path) as db:
        return [(time, from_json(graph)) for time, graph in db.execute("SELECT * FROM submissions ORDER BY rowid")]


def read_frame(path: Path, name: str) -> pd.DataFrame:
    with _opened(path) as db:
        blobs = db.execute("SELECT parquet FROM frames WHERE name = ? ORDER BY rowid", (name,)).fetchall()
    try:
        parts = [pd.read_parquet(io.BytesIO(blob)) for (blob,) in blobs]
    except (OSError, ValueError):
        raise BallastError(f"{path}: its table {name} is damaged; restore or delete the file") from None
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()


@contextmanager
def _opened(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        # Not read-only: SQLite must be able to roll back the last batch of a writer that was killed.
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", uri=True, timeout=60)) as db:
            if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
                raise BallastError(f"{path}: not a Ballast run; move it out of the store")
            (found,) = db.execute("PRAGMA user_version").fetchone()
            if found > FORMAT_VERSION:
                raise BallastError(
                    f"{path}: has format {found}, and this Ballast reads up to {FORMAT_VERSION}; upgrade dask-ballast"
                )
            yield db
    except (sqlite3.DatabaseError, json.JSONDecodeError, UnicodeDecodeError) as error:
        raise BallastError(f"{path}: cannot be read ({error}); restore or delete the file") from None

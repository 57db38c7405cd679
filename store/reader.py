"""Reads one run's file, finished or not."""

from __future__ import annotations

import io
import sqlite3
import warnings
from pathlib import Path
from typing import Any

import pandas as pd

from dask_ballast.store import provenance
from dask_ballast.store.enums import RunStatus
from dask_ballast.store.errors import BallastError
from dask_ballast.store.opening import read, stamp_of
from dask_ballast.store.schema import SUFFIX
from dask_ballast.store.tables import TABLES, columns
from dask_ballast.store.texts import from_json

# The pandas dtype of each SQL type: for a column without nulls, and for one with nulls.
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
    meta = read(path, lambda db: {key: from_json(text) for key, text in db.execute("SELECT key, json FROM meta")})
    if not {"status", "started", "writer", "written"} <= meta.keys():
        raise BallastError(f"{path}: is damaged (its description is missing); restore or delete the file")
    if meta["status"] == RunStatus.RUNNING and not provenance.writer_is_alive(meta["writer"], meta["written"]):
        meta["status"] = RunStatus.INTERRUPTED.value
    return meta


def count_rows(path: Path) -> int:
    def count(db: sqlite3.Connection) -> int:
        tables = [table for table in TABLES if _stored_columns(db, table)]
        return sum(db.execute(f"SELECT max(rowid) FROM {table}").fetchone()[0] or 0 for table in tables)

    return read(path, count)


def read_table(path: Path, table: str, after: int = 0, limit: int = -1) -> pd.DataFrame:
    """The rows in the order written, after the first ``after``. What an older file lacks is empty or null."""

    def rows(db: sqlite3.Connection) -> list[Any]:
        stored = _stored_columns(db, table)
        listed = ", ".join(f'"{name}"' if name in stored else "NULL" for name in columns(table))
        query = f"SELECT {listed} FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT ?"
        return db.execute(query, (after, limit)).fetchall() if stored else []

    frame = pd.DataFrame(read(path, rows), columns=[*columns(table)])
    if table == "tasks":  # older runs lack need_estimated, and estimated every shared peak
        frame["need_estimated"] = frame["need_estimated"].where(frame["need_estimated"].notna(), frame["peak_shared"])
    numeric = {name: _DTYPES[kind] for name, kind in columns(table).items() if kind != "TEXT"}
    return frame.astype({name: nulls if frame[name].hasnans else whole for name, (whole, nulls) in numeric.items()})


def read_sorted(path: Path, table: str) -> pd.DataFrame:
    rows, (_, order) = read_table(path, table), TABLES[table]
    return rows.sort_values(order, kind="stable", ignore_index=True) if order else rows


def select(path: Path, query: str, *values: Any) -> pd.DataFrame:
    """Run an SQL query, for sums and excerpts of tables that are too long to read whole."""

    def frame(db: sqlite3.Connection) -> pd.DataFrame:
        cursor = db.execute(query, values)
        return pd.DataFrame(cursor.fetchall(), columns=[column[0] for column in cursor.description])

    return read(path, frame)


def _stored_columns(db: sqlite3.Connection, table: str) -> set[str]:
    return {name for (name,) in db.execute("SELECT name FROM pragma_table_info(?)", (table,))}


def read_submissions(path: Path) -> list[tuple[float, dict[str, Any]]]:
    query = "SELECT * FROM submissions ORDER BY rowid"
    return read(path, lambda db: [(time, from_json(graph)) for time, graph in db.execute(query)])


def read_frame(path: Path, name: str) -> pd.DataFrame:
    query = "SELECT parquet FROM frames WHERE name = ? ORDER BY rowid"
    blobs = read(path, lambda db: db.execute(query, (name,)).fetchall())
    try:
        parts = [pd.read_parquet(io.BytesIO(blob)) for (blob,) in blobs]
    except (OSError, ValueError):
        raise BallastError(f"{path}: its table {name} is damaged; restore or delete the file") from None
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()

"""Writes one run, in batches, while it goes on."""

from __future__ import annotations

import json
import logging
import os
import secrets
import sqlite3
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dask.config

from dask_ballast.store import provenance
from dask_ballast.store.enums import Cause, EventKind, RunStatus
from dask_ballast.store.errors import BallastError
from dask_ballast.store.masked_rows import masked_info, masked_rows
from dask_ballast.store.masking import Mask
from dask_ballast.store.schema import APPLICATION_ID, FORMAT_VERSION, SUFFIX, RunInfo
from dask_ballast.store.tables import TABLES, EventRow, Row, by_table, columns
from dask_ballast.store.texts import storable

if TYPE_CHECKING:
    import pandas as pd

SOURCE_SETTING = "ballast.store-source"
_SOURCE_SETTINGS = {"true": "masked", "1": "masked", "verbatim": "verbatim"} | dict.fromkeys(
    ("false", "0", "none"), "none"
)
_STATEMENT_ROWS = 100
_FRAME_PART_ROWS = 1_000_000  # SQLite refuses a blob over 1 GB
# Disk space reserved inside the file and next to it. It is freed on a full disk, to record that rows are missing.
_SPARE_BYTES, _RESERVE_BYTES = 2**14, 2**17

logger = logging.getLogger(__name__)


def new_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(3)}"


def source_setting() -> str:
    value = dask.config.get(SOURCE_SETTING, True)
    if str(value).lower() not in _SOURCE_SETTINGS:
        raise BallastError(f'{SOURCE_SETTING}: is {value!r}; give true, false or "verbatim"')
    return _SOURCE_SETTINGS[str(value).lower()]


class RunWriter:
    """The only writer of a run's file. It may be called from several threads, and a full disk never raises."""

    def __init__(self, store: Path, info: RunInfo, mask: Mask | None = None) -> None:
        self.run_id = new_id()
        # What could not be recorded, and why. Once it is set, rows are dropped.
        self.missing: str | None = None
        self.path = store.absolute() / f"{self.run_id}{SUFFIX}"
        self._lock = threading.Lock()
        # Callers must teach the mask the user's code and arguments before appending rows that could contain them.
        self.mask = mask or Mask()
        self.mask.learn_environment(os.environ)
        meta = (
            {"source": source_setting()}
            | masked_info(self.mask, dict(info))
            | {
                "status": RunStatus.RUNNING,
                "started": time.time(),
                "versions": provenance.versions(),
                "machine": provenance.machine(),
                "writer": provenance.this_writer(),
            }
        )
        # Renamed once complete, so that a reader never sees a run without its tables.
        draft = self.path.with_suffix(".new")
        try:
            store.mkdir(parents=True, exist_ok=True)
            self._reserve = tempfile.TemporaryFile(dir=store, buffering=0)  # noqa: SIM115
            self._reserve.write(os.urandom(_RESERVE_BYTES))
            with closing(sqlite3.connect(draft)) as db, db:
                _create(db)
                _put_meta(db, meta)
            draft.rename(self.path)
            self._db = sqlite3.connect(self.path, timeout=60, check_same_thread=False)
        except (OSError, sqlite3.Error) as error:
            with suppress(OSError):
                draft.unlink()
            raise BallastError(
                f"{store}: cannot write a run there ({error}); make room, or use another store"
            ) from None

    def append(self, rows: Iterable[Row]) -> None:
        if self.missing:
            return
        with self._transaction("later rows") as db:
            _insert(db, masked_rows(self.mask, rows))
            _put_meta(db, {})

    def update(self, info: RunInfo) -> None:
        with self._transaction("the run's last facts") as db:
            _put_meta(db, masked_info(self.mask, dict(info)))

    def put_frame(self, name: str, frame: pd.DataFrame) -> None:
        if self.missing:
            return
        with self._transaction(f"the table {name} and those after it") as db:
            for start in range(0, max(len(frame), 1), _FRAME_PART_ROWS):
                part = frame.iloc[start : start + _FRAME_PART_ROWS]
                db.execute("INSERT INTO frames VALUES (?, ?)", (name, part.to_parquet(index=False)))

    def clear(self) -> None:
        """Drop all rows, for a recording that starts over once loading has succeeded."""
        if self.missing:
            return
        with self._transaction("later rows") as db:
            for table in TABLES:
                db.execute(f"DELETE FROM {table}")
            _put_meta(db, {"loading": False})

    def interrupted(self, since: float) -> None:
        """Mark workers that were terminated or vanished after ``since`` as interrupted, so they are not deaths."""
        with self._transaction("the run's last facts") as db:
            db.execute(
                "UPDATE events SET kind = ? WHERE kind IN (?, ?) AND time >= ?",
                (Cause.INTERRUPTED, Cause.TERMINATED, Cause.VANISHED, since),
            )

    def stop_recording(self, reason: str) -> None:
        """Drop all later rows, and record the reason in the run."""
        if self.missing:
            return
        self.missing = reason
        logger.warning("Run %s: %s", self.run_id, reason)
        self._reserve.close()
        with suppress(sqlite3.Error), self._lock, self._db as db:
            db.execute("DELETE FROM frames WHERE name = 'spare'")
            (last,) = db.execute("SELECT time FROM samples ORDER BY rowid DESC LIMIT 1").fetchone() or [None]
            _insert(db, [EventRow(last, None, EventKind.MISSING_DATA, detail=reason)])
            _put_meta(db, {"missing": reason})

    def close(self) -> None:
        self._reserve.close()
        with self._lock:
            self._db.close()

    @contextmanager
    def _transaction(self, what: str) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, self._db:
                yield self._db
        except sqlite3.DatabaseError as error:
            self.stop_recording(f"the store could not be written ({error}), so {what} are missing")


def _create(db: sqlite3.Connection) -> None:
    db.execute("BEGIN")
    db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
    db.execute("CREATE TABLE meta (key TEXT PRIMARY KEY, json TEXT)")
    db.execute("CREATE TABLE frames (name TEXT, parquet BLOB)")
    db.execute("INSERT INTO frames VALUES ('spare', zeroblob(?))", (_SPARE_BYTES,))
    for table in TABLES:
        listed = ", ".join(f'"{name}" {kind}' for name, kind in columns(table).items())
        db.execute(f"CREATE TABLE {table} ({listed})")


def _insert(db: sqlite3.Connection, rows: Iterable[Row]) -> None:
    for table, batch in by_table(rows).items():
        slots = f"({','.join('?' * len(columns(table)))})"
        # Insert many rows per statement: after each statement this thread competes for the GIL with an in-process
        # scheduler.
        count = min(_STATEMENT_ROWS, db.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER) // len(columns(table)))
        for start in range(0, len(batch), count):
            part = batch[start : start + count]
            statement, values = f"INSERT INTO {table} VALUES {','.join([slots] * len(part))}", [*chain(*part)]
            try:
                db.execute(statement, values)
            except UnicodeEncodeError:
                db.execute(statement, [storable(value) if isinstance(value, str) else value for value in values])


def _put_meta(db: sqlite3.Connection, meta: Mapping[str, Any]) -> None:
    items = {**meta, "written": time.time()}.items()
    db.executemany("REPLACE INTO meta VALUES (?, ?)", [(key, json.dumps(value)) for key, value in items])

"""Writes one run, in batches, while it goes on."""

from __future__ import annotations

import json
import secrets
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dask_ballast.store import provenance
from dask_ballast.store.errors import BallastError
from dask_ballast.store.schema import SUFFIX, TABLES, Row, create_statements

if TYPE_CHECKING:
    import pandas as pd

_STATEMENT_ROWS = 100
_FRAME_PART_ROWS = 1_000_000  # SQLite refuses a blob over 1 GB


class RunWriter:
    """The only writer of a run's file. It may be called from several threads."""

    def __init__(self, store: Path, **meta: Any) -> None:
        self.run_id = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(3)}"
        self.path = store.absolute() / f"{self.run_id}{SUFFIX}"
        self._lock = threading.Lock()
        meta |= {
            "status": "running",
            "started": time.time(),
            "versions": provenance.versions(),
            "machine": provenance.machine(),
            "writer": provenance.this_writer(),
        }
        try:
            store.mkdir(parents=True, exist_ok=True)
            # Renamed when whole, so that a reader never meets a run without its tables.
            draft = self.path.with_suffix(".new")
            with closing(sqlite3.connect(draft)) as db, db:
                db.execute("BEGIN")
                for statement in create_statements():
                    db.execute(statement)
                _put_meta(db, meta)
            draft.rename(self.path)
            self._db = sqlite3.connect(self.path, timeout=60, check_same_thread=False)
        except (OSError, sqlite3.Error) as error:
            raise BallastError(f"{store}: cannot write a run there ({error}); choose another store") from None

    def append(self, rows: Mapping[str, Sequence[Row]]) -> None:
        with self._transaction() as db:
            for table, batch in rows.items():
                slots = f"({','.join('?' * len(TABLES[table]))})"
                # Many rows to a statement: each one takes the GIL back from a scheduler in this process.
                for start in range(0, len(batch), _STATEMENT_ROWS):
                    part = batch[start : start + _STATEMENT_ROWS]
                    values = [value for row in part for value in row]
                    db.execute(f"INSERT INTO {table} VALUES {','.join([slots] * len(part))}", values)
            _put_meta(db, {})

    def update(self, **meta: Any) -> None:
        with self._transaction() as db:
            _put_meta(db, meta)

    def put_frame(self, name: str, frame: pd.DataFrame) -> None:
        with self._transaction() as db:
            for start in range(0, max(len(frame), 1), _FRAME_PART_ROWS):
                part = frame.iloc[start : start + _FRAME_PART_ROWS]
                db.execute("INSERT INTO frames VALUES (?, ?)", (name, part.to_parquet(index=False)))

    def clear(self) -> None:
        """Drop all rows, for a recording that starts over once loading has succeeded."""
        with self._transaction() as db:
            for table in TABLES:
                db.execute(f"DELETE FROM {table}")

    def close(self) -> None:
        with self._lock:
            self._db.close()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._db:
            yield self._db


def _put_meta(db: sqlite3.Connection, meta: Mapping[str, Any]) -> None:
    items = {**meta, "written": time.time()}.items()
    db.executemany("REPLACE INTO meta VALUES (?, ?)", [(key, json.dumps(value)) for key, value in items])

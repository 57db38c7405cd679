"""Opens a run's file to read it, and never writes to it.

Where locks are local to each host, as under Lustre's ``localflock``, a live writer's journal looks like a dead one's,
and to roll it back would damage the run. The file may also change in the middle of a query.
"""

from __future__ import annotations

import json
import shutil
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from dask_ballast.store.errors import BallastError
from dask_ballast.store.schema import APPLICATION_ID, FORMAT_VERSION

_T = TypeVar("_T")
# A writer commits within a few pauses. If a journal is still there after them, it is rolled back in a temporary copy.
_PAUSE_SECONDS, _TRIES_IN_PLACE, _TRIES = 0.02, 4, 50


class _Changed(sqlite3.DatabaseError):
    def __init__(self) -> None:
        super().__init__("it changes too fast on another host")


def journal_of(path: Path) -> Path:
    return path.with_name(f"{path.name}-journal")


def stamp_of(path: Path) -> tuple[int, int]:
    """The file's modification time and size, to detect changes."""
    try:
        status = path.stat()
    except OSError as error:
        raise BallastError(f"{path}: cannot be read ({error.strerror}); restore or delete the file") from None
    return status.st_mtime_ns, status.st_size


def read(path: Path, query: Callable[[sqlite3.Connection], _T]) -> _T:
    """Run ``query`` on the run's file, retrying if the file changes. So ``query`` may be called more than once."""
    for tries in range(_TRIES):
        stamp, journalled = stamp_of(path), journal_of(path).exists()
        try:
            if tries < _TRIES_IN_PLACE:
                return _run_query(path, path, query)
            copy = _rolled_back_copy(path, stamp)
            return _run_query(path, Path(copy.name, path.name), query)
        except (sqlite3.DatabaseError, json.JSONDecodeError, UnicodeDecodeError, OSError) as error:
            failure = error
        writing = tries < _TRIES_IN_PLACE and (journalled or journal_of(path).exists())
        if not writing and stamp == stamp_of(path):
            break
        time.sleep(_PAUSE_SECONDS)
    raise BallastError(f"{path}: cannot be read ({failure}); restore or delete the file")


def _run_query(path: Path, file: Path, query: Callable[[sqlite3.Connection], _T]) -> _T:
    with closing(sqlite3.connect(f"{file.absolute().as_uri()}?mode=ro", uri=True, timeout=60)) as db:
        db.execute("BEGIN")  # where locks work, the next read blocks writers until the end
        if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
            raise BallastError(f"{path}: not a Ballast run; move it out of the store")
        stamp, (found,) = stamp_of(file), db.execute("PRAGMA user_version").fetchone()
        if found > FORMAT_VERSION:
            raise BallastError(
                f"{path}: has format {found}, and this Ballast reads up to {FORMAT_VERSION}; upgrade dask-ballast"
            )
        answer = query(db)
        if stamp != stamp_of(file):
            raise _Changed
        return answer


@lru_cache(maxsize=2)
def _rolled_back_copy(path: Path, stamp: tuple[int, int]) -> TemporaryDirectory[str]:
    folder = TemporaryDirectory(prefix="ballast-")
    copy = Path(folder.name, path.name)
    with suppress(FileNotFoundError):
        shutil.copyfile(journal_of(path), journal_of(copy))
    shutil.copyfile(path, copy)
    if stamp != stamp_of(path):
        raise _Changed
    with closing(sqlite3.connect(copy)) as db:
        db.execute("PRAGMA user_version")  # the first read rolls the journal back
    return folder

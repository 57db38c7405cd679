"""The text of the user's files that a run names. It is read here, since workers may not have the files."""

from __future__ import annotations

import linecache
from collections.abc import Iterable, Iterator
from pathlib import Path

import dask.config

from dask_ballast.store.tables import CallRow, EventRow, Row, SourceRow, SpotRow, TaskRow
from dask_ballast.store.texts import from_json, masked

SETTING = "ballast.store-source"
MAX_LINES, MAX_LINE_LENGTH = 20_000, 400


class Sources:
    def __init__(self) -> None:
        self._wanted = bool(dask.config.get(SETTING))
        self._seen: set[str] = set()

    def rows(self, rows: Iterable[Row]) -> Iterator[SourceRow]:
        """Of the files that these rows are the first to name."""
        for file in {at.rpartition(":")[0] for at in set(_places(rows)) if at} - self._seen if self._wanted else ():
            self._seen.add(file)
            if Path(file).is_absolute():  # a relative name may have been read from another folder
                linecache.checkcache(file)
            for number, text in enumerate(linecache.getlines(file)[:MAX_LINES], 1):
                yield SourceRow(file, number, masked(text.rstrip()[: 10 * MAX_LINE_LENGTH])[:MAX_LINE_LENGTH])


def _places(rows: Iterable[Row]) -> Iterator[str | None]:
    for row in rows:
        if isinstance(row, TaskRow):
            yield from (row.made_at, row.rose_at)
        elif isinstance(row, SpotRow):
            yield from (row.made_at, row.ran_at)
        elif isinstance(row, CallRow):
            yield row.at
        elif isinstance(row, EventRow) and row.facts:
            facts = from_json(row.facts)
            yield from (facts.get("at"), facts.get("made_at"), *facts.get("last_lines", ()))
            yield from (task["made_at"] for task in facts.get("waiting", ()))

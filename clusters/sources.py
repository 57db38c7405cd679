"""Stores the source files that a run's rows refer to, and teaches the run's mask the possible secrets in them.

The files are read in the recording process, since workers may not have them.
"""

from __future__ import annotations

import linecache
import sys
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from dask_ballast.monitor.lines.frames import own_files
from dask_ballast.store.masking import Mask, masked_code
from dask_ballast.store.tables import CallRow, EventRow, Row, SourceRow, SpotRow, TaskRow
from dask_ballast.store.texts import from_json
from dask_ballast.store.writer import source_setting

MAX_LINES, MAX_LINE_LENGTH = 20_000, 400


class Sources:
    def __init__(self, mask: Mask) -> None:
        self._mask, self._setting = mask, source_setting()
        self._kept: set[str] = set()
        self._learned: set[str] = set()
        self._module_count = 0
        mask.learn_arguments(sys.argv[1:])

    def learn(self, files: Iterable[str]) -> None:
        for file in set(files) - self._learned:
            self._learned.add(file)
            self._mask.learn_code(_read(file))

    def rows(self, rows: Iterable[Row], allowed: Collection[str] | None) -> list[SourceRow]:
        """The lines of the files that ``rows`` mention for the first time.

        ``allowed`` excludes other clients' files.
        """
        if self._module_count != (modules := len(sys.modules)):
            self._module_count = modules
            self.learn(own_files())
        named = {at.rpartition(":")[0] for at in set(_places(rows)) if at}
        self.learn(fresh := (named if allowed is None else named & {*allowed}) - self._kept)
        self._kept |= fresh
        return [row for file in fresh for row in self._lines(file)] if self._setting != "none" else []

    def _lines(self, file: str) -> Iterator[SourceRow]:
        code = _read(file).removesuffix("\n")
        lines = code.split("\n") if self._setting == "verbatim" else masked_code(code)
        for number, text in enumerate(lines[:MAX_LINES] if code else (), 1):
            yield SourceRow(file, number, text.rstrip()[:MAX_LINE_LENGTH])


def parse_user_modules() -> None:
    """Fill the cache of ``Mask.of_code`` before a run starts, so that parsing is not part of the run's time."""
    for file in own_files():
        Mask.of_code(_read(file))


def _read(file: str) -> str:
    if Path(file).is_absolute():  # a relative name may have been read from another folder
        linecache.checkcache(file)
    return "".join(linecache.getlines(file))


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

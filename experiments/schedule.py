"""Fires experiments at their times, one at a time. What has fired is kept in the store."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from dask_ballast.experiments.definition.files import read_keys
from dask_ballast.experiments.definition.timetable import Timetable, parse_zone
from dask_ballast.store import provenance
from dask_ballast.store.errors import BallastError

_STATE_FORMAT = 1
# An edit to a file is noticed within this time.
_POLL_SECONDS = 20.0
# A single pass is started after the time it is meant for, so with no state it looks this far back.
_FIRST_PASS_SECONDS = 24 * 3600.0


@dataclass(frozen=True)
class Entry:
    file: Path
    name: str
    timetable: Timetable


class Schedule:
    """``fire`` runs an experiment and returns its outcome. ``complain`` hears of a broken file, and if that is news."""

    def __init__(
        self,
        files: Sequence[Path],
        store: Path,
        fire: Callable[[Entry], str],
        complain: Callable[[Path, str, bool], None],
        clock: Callable[[], float] = time.time,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self._files = list({file.resolve(): file for file in files}.values())
        self._store = store
        self._fire, self._complain = fire, complain
        self._clock, self._sleep = clock, sleep
        self.broken: dict[Path, str] = {}

    def entries(self) -> list[Entry]:
        """The files as they are now, without the broken ones."""
        entries: dict[str, Entry] = {}
        self.broken = {}
        for file in self._files:
            try:
                keys = read_keys(file)
                name = keys.name or file.stem
                if keys.schedule is None:
                    raise BallastError(f'{file}: has no schedule; add one such as schedule = "0 3 * * *"')
                if name in entries:
                    raise BallastError(f"{file}: {entries[name].file} is called {name!r} too; give each its own name")
                entries[name] = Entry(file, name, Timetable(keys.schedule, parse_zone(keys.timezone)))
            except BallastError as error:
                self.broken[file] = str(error)
        return list(entries.values())

    def describe(self) -> list[dict[str, Any]]:
        state, now, rows = self._read(), self._clock(), []
        for entry in self.entries():
            known, table = state["experiments"].get(entry.name, {}), entry.timetable
            upcoming = table.after(known.get("since", now))
            rows.append(
                {
                    "experiment": entry.name,
                    "schedule": table.cron,
                    "timezone": str(table.zone),
                    "next": table.show(upcoming),
                    "due": self._is_due(entry, known),
                    "last": table.show(known["fired"]) if "fired" in known else None,
                    "outcome": _outcome(known),
                }
            )
        return rows

    def run_due(self, look_back_seconds: float = _FIRST_PASS_SECONDS) -> list[str]:
        """Fire each experiment whose time has come, once however many times it has missed. Returns the outcomes."""
        entries = self.entries()
        with self._changing() as state:
            for entry in entries:
                state["experiments"].setdefault(entry.name, {"since": self._clock() - look_back_seconds})
            told = {file: state["broken"].pop(str(file.resolve()), None) for file in self._files}
            state["broken"] |= {str(file.resolve()): message for file, message in self.broken.items()}
        for file, message in self.broken.items():
            self._complain(file, message, message != told[file])
        due = [entry for entry in entries if self._is_due(entry, state["experiments"][entry.name])]
        due.sort(key=lambda entry: entry.timetable.after(state["experiments"][entry.name]["since"]))
        return [outcome for entry in due if (outcome := self._take_turn(entry))]

    def run_forever(self) -> None:
        while True:
            self.run_due(look_back_seconds=0)
            known, now = self._read()["experiments"], self._clock()
            times = [entry.timetable.after(known.get(entry.name, {}).get("since", now)) for entry in self.entries()]
            self._sleep(max(0.2, min([_POLL_SECONDS, *(upcoming - now for upcoming in times)])))

    def _is_due(self, entry: Entry, known: dict[str, Any]) -> bool:
        now = self._clock()
        return _outcome(known) != "running" and entry.timetable.after(known.get("since", now)) <= now

    def _take_turn(self, entry: Entry) -> str | None:
        with FileLock(self._store / "schedule-turn.lock"):
            # Claimed before it runs, so that neither another scheduler nor a crash makes it fire twice.
            with self._changing() as state:
                known = state["experiments"].setdefault(entry.name, {})
                if not self._is_due(entry, known):
                    return None
                now = self._clock()
                known.update(since=now, fired=now, outcome="running", writer=provenance.this_writer())
            outcome = "interrupted"
            try:
                outcome = self._fire(entry)
            finally:
                # Times that passed while it ran are skipped, or a slow experiment would never rest.
                with self._changing() as state:
                    state["experiments"][entry.name] = {"since": self._clock(), "fired": now, "outcome": outcome}
        return outcome

    def _read(self) -> dict[str, Any]:
        path = self._store / "schedule.json"
        try:
            state: dict[str, Any] = json.loads(path.read_bytes())
            found = state["format"]
        except FileNotFoundError:
            return {"format": _STATE_FORMAT, "experiments": {}, "broken": {}}
        except (OSError, ValueError, KeyError, TypeError):
            raise BallastError(f"{path}: cannot be read; delete it to start the schedule afresh") from None
        if found != _STATE_FORMAT:
            raise BallastError(f"{path}: has format {found}, and this Ballast reads {_STATE_FORMAT}; upgrade it")
        return state

    @contextmanager
    def _changing(self) -> Iterator[dict[str, Any]]:
        try:
            self._store.mkdir(parents=True, exist_ok=True)
            with FileLock(self._store / "schedule-state.lock"):
                state = self._read()
                before = json.dumps(state, indent=1, sort_keys=True)
                yield state
                if (after := json.dumps(state, indent=1, sort_keys=True)) != before:
                    (draft := self._store / "schedule.json.new").write_text(after, encoding="utf-8")
                    draft.replace(self._store / "schedule.json")
        except OSError as error:
            reason = f"cannot keep the schedule there ({error.strerror})"
            raise BallastError(f"{self._store}: {reason}; make room, or choose another store") from None


def _outcome(known: dict[str, Any]) -> str | None:
    if known.get("outcome") == "running" and not provenance.writer_is_alive(known["writer"], known["fired"]):
        return "interrupted"
    return known.get("outcome")

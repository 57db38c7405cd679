"""Runs experiments on their cron schedules, one at a time. The state is in the store's ``schedule.json``."""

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
from dask_ballast.store.json_files import write_json

_STATE_FORMAT = 1
# An edit to a file is noticed within this time.
_POLL_SECONDS = 20.0
# ``--once`` is started after the time that it is meant for, so without earlier state it looks this far back.
_FIRST_PASS_SECONDS = 24 * 3600.0


@dataclass(frozen=True)
class Entry:
    file: Path
    name: str
    timetable: Timetable


class Schedule:
    """The schedules of several experiment files.

    ``fire`` runs an experiment and returns its outcome. ``complain`` is called with a file that cannot be used, the
    error message, and whether that message is new.
    """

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
        """Read the files again. Those with errors are left out, and listed in ``broken``."""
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
            entry_state, table = state["experiments"].get(entry.name, {}), entry.timetable
            upcoming = table.after(entry_state.get("since", now))
            rows.append(
                {
                    "experiment": entry.name,
                    "schedule": table.cron,
                    "timezone": str(table.zone),
                    "next": table.show(upcoming),
                    "due": self._is_due(entry, entry_state),
                    "last": table.show(entry_state["fired"]) if "fired" in entry_state else None,
                    "outcome": _outcome(entry_state),
                }
            )
        return rows

    def run_due(self, look_back_seconds: float = _FIRST_PASS_SECONDS) -> list[str]:
        """Fire each experiment whose time has come, once however many times it has missed. Returns the outcomes."""
        entries = self.entries()
        with self._locked_state() as state:
            for entry in entries:
                state["experiments"].setdefault(entry.name, {"since": self._clock() - look_back_seconds})
            reported = {file: state["broken"].pop(str(file.resolve()), None) for file in self._files}
            state["broken"] |= {str(file.resolve()): message for file, message in self.broken.items()}
        for file, message in self.broken.items():
            self._complain(file, message, message != reported[file])
        due = [entry for entry in entries if self._is_due(entry, state["experiments"][entry.name])]
        due.sort(key=lambda entry: entry.timetable.after(state["experiments"][entry.name]["since"]))
        return [outcome for entry in due if (outcome := self._fire_if_due(entry))]

    def run_forever(self) -> None:
        while True:
            self.run_due(look_back_seconds=0)
            states, now = self._read()["experiments"], self._clock()
            times = [entry.timetable.after(states.get(entry.name, {}).get("since", now)) for entry in self.entries()]
            self._sleep(max(0.2, min([_POLL_SECONDS, *(upcoming - now for upcoming in times)])))

    def _is_due(self, entry: Entry, entry_state: dict[str, Any]) -> bool:
        now = self._clock()
        return _outcome(entry_state) != "running" and entry.timetable.after(entry_state.get("since", now)) <= now

    def _fire_if_due(self, entry: Entry) -> str | None:
        with FileLock(self._store / "schedule-turn.lock"):
            # Claimed before it runs, so that neither another scheduler nor a crash makes it fire twice.
            with self._locked_state() as state:
                entry_state = state["experiments"].setdefault(entry.name, {})
                if not self._is_due(entry, entry_state):
                    return None
                now = self._clock()
                entry_state.update(since=now, fired=now, outcome="running", writer=provenance.this_writer())
            outcome = "interrupted"
            try:
                outcome = self._fire(entry)
            finally:
                # Skip the times that passed during the run, or a slow experiment would run continuously.
                with self._locked_state() as state:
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
    def _locked_state(self) -> Iterator[dict[str, Any]]:
        """Yield the state under a file lock, and save it atomically if the block changed it."""
        try:
            self._store.mkdir(parents=True, exist_ok=True)
            with FileLock(self._store / "schedule-state.lock"):
                state = self._read()
                before = json.dumps(state, sort_keys=True)
                yield state
                if json.dumps(state, sort_keys=True) != before:
                    write_json(self._store / "schedule.json", state)
        except OSError as error:
            reason = f"cannot keep the schedule there ({error.strerror})"
            raise BallastError(f"{self._store}: {reason}; make room, or choose another store") from None


def _outcome(entry_state: dict[str, Any]) -> str | None:
    if entry_state.get("outcome") == "running" and not provenance.writer_is_alive(
        entry_state["writer"], entry_state["fired"]
    ):
        return "interrupted"
    return entry_state.get("outcome")

"""Runs a task in its thread, and turns a refused allocation into another attempt."""

from __future__ import annotations

import ctypes
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from queue import Empty, SimpleQueue
from types import FrameType
from typing import Any

from distributed import Reschedule

from dask_ballast.mapping.guard import trial
from dask_ballast.mapping.guard.admission import Admission, Turn
from dask_ballast.mapping.guard.backstop import RESERVE_BYTES, release_files
from dask_ballast.mapping.guard.imports import Imports
from dask_ballast.mapping.guard.refusals import Refusal, error_within, let_go, refusal_in
from dask_ballast.mapping.guard.room import Room
from dask_ballast.mapping.guard.trial import Finding
from dask_ballast.monitor.messages import REFUSED_KEY, Spot
from dask_ballast.monitor.patches import Patches
from dask_ballast.monitor.rises import spot_of
from dask_ballast.monitor.stacks import frames_of

_LOOK_SECONDS, _CLOSE_LOOK_SECONDS = 0.05, 0.004
# Bytes that a process can take in a second.
_FASTEST = 8e9
# More than the event loop takes between two looks.
_STEP_BYTES = 2**19
# A task in native code is stopped only when that returns.
_UNWIND_SECONDS = 2.0
_ERROR_CLASSES = {"numpy._core._exceptions": "_ArrayMemoryError", "pyarrow.lib": "ArrowMemoryError"}


class _Stopped(MemoryError):
    """Raised in a task's thread from outside."""


class Attempts:
    """Its thread also stops tasks that creep up on the backstop, or pass the ceiling where that cannot act."""

    def __init__(self, room: Room, admission: Admission) -> None:
        self._room, self._admission = room, admission
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._patches, self._unseen = Patches(), dict(_ERROR_CLASSES)
        # By thread. Collecting a threading.local inside a profiler's look at the frames deadlocks Python 3.11.
        self._turns: dict[int, Turn] = {}
        # Where the watching thread is to say which task it has stopped for an import.
        self._asked: list[SimpleQueue[Turn | None]] = []
        self._imports = Imports(room, admission, self._stop_for_import)
        threading.Thread(target=self._watch, name="ballast-guard", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self._imports.close()
        self._patches.undo()

    def notice_errors(self) -> None:
        """Libraries' own classes of the error tell that it was raised, even if it is caught."""
        for module in self._unseen.keys() & sys.modules.keys() if self._unseen else ():
            if kind := getattr(sys.modules[module], self._unseen[module], None):
                del self._unseen[module]
                self._patches.wrap(kind, "__init__", self._raised)

    def _raised(self, init: Any, error: BaseException, *args: Any) -> None:
        init(error, *args)
        if turn := self._turns.get(threading.get_ident()):
            turn.raised = error

    def in_thread(self, run_task: Any, task: Any, data: Any, state: Any, key: Any, *rest: Any) -> Any:
        turn = self._admission.running.get(key)
        return run_task(task if turn is None else partial(self._run, turn, task), data, state, key, *rest)

    def _run(self, turn: Turn, task: Callable[[Any], object], data: Any) -> object:
        room, spot = self._room, None
        turn.rss_before_bytes = room.rss_bytes()
        if turn.on_trial and room.backstop:
            found = trial.judge(partial(task, data), room.ceiling_bytes, room.backstop.limit_bytes - RESERVE_BYTES)
            turn.unlimited, turn.sparse = found in (Finding.FITS, Finding.SPARSE), found == Finding.SPARSE
            # One that is tried for a crash has not been refused, and a fork that stood still shows nothing against it.
            if found == Finding.TOO_LARGE or (found == Finding.STOOD_STILL and turn.refused_alone):
                turn.refusal = Refusal()
        if turn.refusal is None:
            try:
                with room.unlimited() if turn.unlimited else nullcontext():
                    return self._stoppable(turn, task, data)
            except Exception as error:
                # A lift frees the other tasks too, and they tend to reach the ceiling at the same moment.
                try:
                    spot = self._look_at(error, turn)
                except MemoryError:
                    if room.backstop:
                        room.backstop.gasp()
                    with room.unlimited():
                        spot = self._look_at(error, turn)
                if not turn.refusal:
                    raise
        data.clear()  # the error's traceback would keep inputs alive that have been spilled
        turn.task.metadata[REFUSED_KEY] = spot or True
        raise Reschedule

    def _look_at(self, error: Exception, turn: Turn) -> Spot | None:
        """Note whether it is a refusal, and if so return its place."""
        ours = isinstance(error, _Stopped) or (self._room.backstop and not turn.unlimited)
        turn.refusal = refusal_in(error, self._room.rss_bytes()) if ours else None
        if not turn.refusal:
            return None
        spot = spot_of(error.__traceback__, turn.refusal.asked_bytes)
        let_go(error)
        return spot

    def _stoppable(self, turn: Turn, task: Callable[[Any], object], data: Any) -> object:
        turn.thread, turn.raised = threading.get_ident(), None
        self._turns[threading.get_ident()] = turn
        try:
            result = task(data)
            # A task may catch the error and go on, as a grid search does, or return it, as joblib does.
            if not turn.unlimited and self._room.backstop and (error := turn.raised or error_within(result)):
                raise error
            return result
        finally:
            # After this line no error comes from outside, and one that is on its way arrives before the return.
            turn.thread = turn.raised = None
            self._turns.pop(threading.get_ident(), None)
            with self._lock:
                pass

    def _watch(self) -> None:
        room, seconds, left, fell = self._room, _LOOK_SECONDS, sys.maxsize, False
        files = room.backstop.file_bytes() if room.backstop else 0
        crowded_bytes = max(RESERVE_BYTES, room.margin_bytes // 2)
        while not self._closed.wait(seconds):
            seconds = _LOOK_SECONDS
            if not (self._admission.running or self._asked):
                continue
            try:
                while self._asked:
                    self._asked.pop().put(self._stop_newest(for_import=True))
                rss, before = room.rss_bytes(), left
                left = room.backstop.left_bytes() if room.backstop else sys.maxsize
                if room.backstop and rss > room.pause_bytes:
                    files = min(files, now := room.backstop.file_bytes())
                    if now > files + crowded_bytes // 2:
                        release_files()
                        rss, files = room.rss_bytes(), room.backstop.file_bytes()
                seconds = min(_LOOK_SECONDS, max(_CLOSE_LOOK_SECONDS, min(left, room.pause_bytes - rss) / _FASTEST))
                # In company the newest goes earlier, since native code does not always survive a refusal.
                creeping, fell = fell and left < before - _STEP_BYTES, left < before - _STEP_BYTES
                reserve = crowded_bytes if creeping and len(self._stoppable_turns()) > 1 else RESERVE_BYTES
                if rss > room.ceiling_bytes or left < min(before, reserve):
                    self._stop_newest()
            except MemoryError:
                if room.backstop:
                    room.backstop.gasp()
                    with room.backstop.lifted():
                        self._stop_newest()

    def _stoppable_turns(self) -> list[Turn]:
        return [turn for turn in list(self._admission.running.values()) if turn.thread]

    def _stop_for_import(self) -> bool:
        """Says whether there was a task to stop, once that has let go of its memory.

        The caller holds the import lock, which a fork takes last. So it takes no lock here, and waits only so long.
        """
        if all(turn.on_trial or turn.thread == threading.get_ident() for turn in self._stoppable_turns()):
            return False
        self._asked.append(answer := SimpleQueue[Turn | None]())
        with suppress(Empty):
            if turn := answer.get(timeout=_UNWIND_SECONDS):
                deadline = time.monotonic() + _UNWIND_SECONDS
                while turn.raised and time.monotonic() < deadline:
                    time.sleep(_CLOSE_LOOK_SECONDS)
                time.sleep(_LOOK_SECONDS)
                return True
        return False

    def _stop_newest(self, for_import: bool = False) -> Turn | None:
        with self._lock, frames_of(turn.thread for turn in self._stoppable_turns()) as frames:
            turns = [turn for turn in self._stoppable_turns() if not _imports(frames.get(turn.thread or 0))]
            turns = [turn for turn in turns if not (for_import and turn.on_trial)]  # that is its last attempt
            if turns and (thread := (newest := max(turns, key=lambda turn: turn.began)).thread):
                newest.thread, newest.raised = None, _Stopped()
                newest.disturbed |= for_import
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(_Stopped))
                return newest
        return None


def _imports(frame: FrameType | None) -> bool:
    """A module that is cut short may never load again."""
    return frame is not None and any(
        "importlib._bootstrap" in f.f_code.co_filename for f, _ in traceback.walk_stack(frame)
    )

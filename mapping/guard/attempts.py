"""Runs a task in its thread, and turns a refused allocation into another attempt."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

from distributed import Reschedule

from dask_ballast.mapping.guard import trial
from dask_ballast.mapping.guard.admission import Admission, Turn
from dask_ballast.mapping.guard.refusals import Refusal, refusal_in
from dask_ballast.mapping.guard.room import Room
from dask_ballast.monitor.messages import REFUSED_KEY
from dask_ballast.monitor.rises import spot_of

_LOOK_SECONDS, _CLOSE_LOOK_SECONDS = 0.05, 0.004


class _Stopped(MemoryError):
    """Raised in a task's thread from outside."""


class Attempts:
    """Its thread also stops tasks that pass the ceiling in pages that were mapped already, or without a backstop."""

    def __init__(self, room: Room, admission: Admission) -> None:
        self._room, self._admission = room, admission
        self._lock, self._closed = threading.Lock(), threading.Event()
        threading.Thread(target=self._watch, name="ballast-guard", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def in_thread(self, run_task: Any, task: Any, data: Any, state: Any, key: Any, *rest: Any) -> Any:
        turn = self._admission.running.get(key)
        return run_task(task if turn is None else partial(self._run, turn, task), data, state, key, *rest)

    def _run(self, turn: Turn, task: Callable[[Any], object], data: Any) -> object:
        room, spot = self._room, None
        turn.rss_before_bytes = room.rss_bytes()
        if turn.on_trial and room.backstop:
            turn.unlimited = trial.fits(partial(task, data), room.ceiling_bytes, room.backstop.limit_bytes)
            turn.refusal = None if turn.unlimited else Refusal()
        if turn.refusal is None:
            try:
                with room.backstop.lifted() if turn.unlimited and room.backstop else nullcontext():
                    return self._stoppable(turn, task, data)
            except Exception as error:
                # Looking at the error takes memory too.
                with room.backstop.lifted() if room.backstop else nullcontext():
                    turn.refusal = refusal_in(error, room.rss_bytes())
                    spot = spot_of(error.__traceback__, turn.refusal.asked_bytes) if turn.refusal else None
                ours = isinstance(error, _Stopped) or (room.backstop and not turn.unlimited)
                if not (turn.refusal and ours):
                    turn.refusal = None
                    raise
        data.clear()  # the error's traceback would keep inputs alive that have been spilled
        turn.task.metadata[REFUSED_KEY] = spot or True
        raise Reschedule

    def _stoppable(self, turn: Turn, task: Callable[[Any], object], data: Any) -> object:
        turn.thread = threading.get_ident()
        try:
            return task(data)
        finally:
            # After this line no error comes from outside, and one that is on its way arrives before the return.
            turn.thread = None
            with self._lock:
                pass

    def _watch(self) -> None:
        room, seconds = self._room, _LOOK_SECONDS
        while not self._closed.wait(seconds):
            with suppress(MemoryError):
                rss = room.rss_bytes() if self._admission.running else 0
                seconds = _CLOSE_LOOK_SECONDS if rss > room.pause_bytes else _LOOK_SECONDS
                if rss > room.ceiling_bytes:
                    self._stop_newest()

    def _stop_newest(self) -> None:
        with self._lock:
            turns = [turn for turn in list(self._admission.running.values()) if turn.thread]
            if turns and (thread := (newest := max(turns, key=lambda turn: turn.began)).thread):
                newest.thread = None
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(_Stopped))

"""Keeps room for an import while tasks fill the worker.

Its pages of code pass the backstop, it cannot be cut short and tried again, and in the event loop it is no task's.
"""

from __future__ import annotations

import asyncio
import os
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from distributed.comm import tcp

from dask_ballast.mapping.guard.admission import Admission
from dask_ballast.mapping.guard.backstop import RESERVE_BYTES
from dask_ballast.mapping.guard.room import Room, give_back
from dask_ballast.monitor.patches import Patches

# A large import is known by its many modules, so the room that is kept for it grows with each.
_MODULE_BYTES = 2 * 2**20
_GAP_SECONDS = 2.0
# Made before a message may import: about what the largest libraries take, or a third of a small worker.
_ROOM_BYTES = 512 * 2**20
# Running tasks may be waiting for that very message.
_PATIENCE_SECONDS, _LOOK_SECONDS = 2.0, 0.01
_unprepared = ContextVar("unprepared", default=False)


class _NewModule(BaseException):
    """Not an Exception, which Dask would log."""


class Imports:
    """A finder that finds nothing. It is asked before each module is loaded."""

    def __init__(self, room: Room, admission: Admission, stop_one: Callable[[], bool]) -> None:
        self._room, self._admission, self._stop_one, self._pid = room, admission, stop_one, os.getpid()
        self._names: set[str] = set()
        self._modules, self._asked_at = 0, 0.0
        self._patches = Patches()
        self._patches.wrap(tcp, "from_frames", self._unpack)
        sys.meta_path.insert(0, self)

    def close(self) -> None:
        self._patches.undo()
        with suppress(ValueError):
            sys.meta_path.remove(self)

    async def _unpack(self, unpack: Any, frames: Any, **options: Any) -> Any:
        """While the loop imports it can spill nothing, so it starts over once there is room."""
        token = _unprepared.set(True)
        try:
            return await unpack(frames, **options)
        except _NewModule:
            pass
        finally:
            _unprepared.reset(token)
        with self._admission.halted():
            await self._make_room()
            return await unpack(frames, **options)

    async def _make_room(self) -> None:
        room, admission, deadline = self._room, self._admission, time.monotonic() + _PATIENCE_SECONDS
        most = room.ceiling_bytes - min(_ROOM_BYTES, room.limit_bytes // 3)
        # With a wide margin, since the first tasks of a job have not been measured.
        while admission.active() and 3 * admission.expected_bytes() > most and time.monotonic() < deadline:
            await asyncio.sleep(_LOOK_SECONDS)
        await asyncio.sleep(_LOOK_SECONDS)  # for the last result to be among the worker's
        room.shrink_to(most, admission.in_use())
        if room.backstop:
            room.backstop.adjust(at_rest=not admission.active(), arriving_bytes=admission.reserved_bytes)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if _unprepared.get():
            if name not in self._names and not _is_in_a_module():
                raise _NewModule
            _unprepared.set(False)  # or it would be cut short by a module that it imports
        # A module that is not installed is asked for again and again.
        if name in self._names or os.getpid() != self._pid:
            return
        self._names.add(name)
        self._modules = 1 + self._modules * (time.monotonic() - self._asked_at < _GAP_SECONDS)
        room = self._room
        wanted = min(RESERVE_BYTES + self._modules * _MODULE_BYTES, room.margin_bytes)
        while self._left_bytes() < wanted and self._stop_one():
            give_back(collect=False)
        self._asked_at = time.monotonic()

    def _left_bytes(self) -> int:
        room = self._room
        return min(room.ceiling_bytes - room.rss_bytes(), room.backstop.left_bytes() if room.backstop else sys.maxsize)


def _is_in_a_module() -> bool:
    """A lazy module runs its body without having been looked for, and only once."""
    return any(frame.f_code.co_name == "exec_module" for frame, _ in traceback.walk_stack(sys._getframe()))

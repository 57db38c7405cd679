"""Keeps room for an import while tasks fill the worker.

Its pages of code pass the backstop, it cannot be cut short and tried again, and in the event loop it is no task's.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from dask_ballast.mapping.guard.backstop import RESERVE_BYTES
from dask_ballast.mapping.guard.room import Room, give_back

# A large import is known by its many modules, so the room that is kept for it grows with each.
_MODULE_BYTES = 2 * 2**20
_GAP_SECONDS = 2.0


class Imports:
    """A finder that finds nothing. It is asked before each module is loaded."""

    def __init__(self, room: Room, stop_one: Callable[[], bool]) -> None:
        self._room, self._stop_one, self._pid = room, stop_one, os.getpid()
        self._names: set[str] = set()
        self._modules, self._asked_at = 0, 0.0
        sys.meta_path.insert(0, self)

    def close(self) -> None:
        with suppress(ValueError):
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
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

"""Dumps the threads' stacks with ``faulthandler`` on a fatal signal, without disturbing other libraries' handlers."""

from __future__ import annotations

import ctypes
import faulthandler
import os
import signal
from functools import cache
from typing import IO

from dask_ballast.monitor.system import libc

# ``faulthandler.enable`` handles all of these or none. A JVM handles some of them in normal operation.
_FAULTS = ("SIGSEGV", "SIGFPE", "SIGABRT", "SIGBUS", "SIGILL")


class StackDumps:
    """One per process. The handlers need no GIL, so they work during an allocation that never releases it."""

    def __init__(self) -> None:
        # The handlers' addresses just after this class installed them, or None while it has none installed.
        self._faults: list[int | None] | None = None
        self._terminate: list[int | None] | None = None

    def write_to(self, file: IO[bytes]) -> None:
        if hasattr(faulthandler, "register"):
            faulthandler.register(signal.SIGTERM, file, chain=True)
            self._terminate = self._terminate or _handlers("SIGTERM")
        if self._faults or not (faulthandler.is_enabled() or any(_handlers(*_FAULTS))):
            faulthandler.enable(file, all_threads=False)
            self._faults = self._faults or _handlers(*_FAULTS)

    def stop(self) -> None:
        """Remove the handlers.

        If another library has since installed its own, removing would drop that one too, so the output goes to
        /dev/null instead.
        """
        if self._terminate == _handlers("SIGTERM"):
            faulthandler.unregister(signal.SIGTERM)
            self._terminate = None
        elif self._terminate:
            faulthandler.register(signal.SIGTERM, _devnull(), chain=True)
        if self._faults and self._faults == _handlers(*_FAULTS):
            faulthandler.disable()
            self._faults = None
        elif self._faults:
            faulthandler.enable(_devnull(), all_threads=False)


@cache
def stack_dumps() -> StackDumps:
    return StackDumps()


@cache
def _devnull() -> int:
    return os.open(os.devnull, os.O_WRONLY)


def _handlers(*names: str) -> list[int | None]:
    """The addresses of the signals' handlers: None for the default, and -1 if unknown.

    ``signal.getsignal`` knows only the handlers that Python set, so this calls ``sigaction``, on Linux only.
    """
    if not (sigaction := libc("sigaction")):
        return [-1] * len(names)
    # The handler is the first field of a struct sigaction.
    actions = [(ctypes.c_void_p * 32)() for _ in names]
    for name, action in zip(names, actions, strict=True):
        sigaction(getattr(signal, name), None, action)
    return [action[0] for action in actions]

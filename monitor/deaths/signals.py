"""Has Python write down its threads' stacks when a signal ends the process, and leaves others' handlers alone."""

from __future__ import annotations

import ctypes
import faulthandler
import os
import signal
from functools import cache
from typing import IO

from dask_ballast.monitor.system import libc

# Those that faulthandler takes, all or none. A JVM handles some of them as part of its ordinary work.
_FAULTS = ("SIGSEGV", "SIGFPE", "SIGABRT", "SIGBUS", "SIGILL")


class StackDumps:
    """One for the process. These handlers need no GIL, so they see an allocation that never lets go of it."""

    def __init__(self) -> None:
        # The handlers as this left them, while they are its own to take away.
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
        """Taking a handler away would also take away one that was put in front of it. So then it is only silenced."""
        if self._terminate == _handlers("SIGTERM"):
            faulthandler.unregister(signal.SIGTERM)
            self._terminate = None
        elif self._terminate:
            faulthandler.register(signal.SIGTERM, _nowhere(), chain=True)
        if self._faults and self._faults == _handlers(*_FAULTS):
            faulthandler.disable()
            self._faults = None
        elif self._faults:
            faulthandler.enable(_nowhere(), all_threads=False)


@cache
def stack_dumps() -> StackDumps:
    return StackDumps()


@cache
def _nowhere() -> int:
    return os.open(os.devnull, os.O_WRONLY)


def _handlers(*names: str) -> list[int | None]:
    """Their addresses, or None for the default. Python knows only those that it set itself, so only Linux tells."""
    if not (sigaction := libc("sigaction")):
        return [-1] * len(names)
    # The handler is the first field of a struct sigaction.
    actions = [(ctypes.c_void_p * 32)() for _ in names]
    for name, action in zip(names, actions, strict=True):
        sigaction(getattr(signal, name), None, action)
    return [action[0] for action in actions]

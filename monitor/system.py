"""Access to Linux's /proc and C library. On other systems these are absent, and callers do without them."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from contextlib import suppress
from functools import cache
from typing import Any

from distributed import Worker


def is_linux() -> bool:
    return sys.platform == "linux"


@cache
def libc(name: str) -> Any:
    """A function of the C library, or None. musl lacks some of glibc's."""
    with suppress(OSError, TypeError):
        return getattr(ctypes.CDLL(None), name, None) if is_linux() else None
    return None


def open_proc(name: str, flags: int = os.O_RDONLY) -> int:
    """One of the kernel's files about this process. Raises OSError where there is none."""
    if not is_linux():
        raise FileNotFoundError(name)
    return os.open(f"/proc/self/{name}", flags)


def read_proc(name: str) -> bytes:
    with os.fdopen(open_proc(name), "rb", buffering=0) as file:
        return file.readall()


def has_own_process() -> bool:
    """Whether the worker is alone in its process. Memory and sockets can only be counted for a whole process."""
    return len(Worker._instances) == 1 and threading.current_thread() is threading.main_thread()

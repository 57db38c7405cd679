"""ctypes bindings of the native library that backs memory with files. See native/overflow/overflow.h."""

from __future__ import annotations

import ctypes
import os
import shutil
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import psutil

from dask_ballast.monitor.system import is_linux
from dask_ballast.store.units import size

# The names of the library's thread, and whether more may overflow under each.
_PAGER_NAMES = {"ballast-pager\n": True, "ballast-full\n": False}
_IN_MEMORY = ("tmpfs", "ramfs")
_NETWORKED = ("nfs", "nfs4", "lustre", "gpfs", "beegfs", "cifs", "ceph")
# A quarter of the disk's free space is left to others, within these bounds.
_LEAST_FREE_BYTES, _MOST_FREE_BYTES = 64 * 2**20, 10 * 2**30


class _Settings(ctypes.Structure):
    _fields_ = [(f"{name}_bytes", ctypes.c_size_t) for name in ("budget", "resident", "limit", "free_disk")]


class Figures(ctypes.Structure):
    """``total`` is memory and overflow together. The peaks are those since the last reset, while ``in_use``."""

    _fields_ = [
        *[(f"{name}_bytes", ctypes.c_size_t) for name in ("memory", "overflow")],
        *[(f"peak_{name}_bytes", ctypes.c_size_t) for name in ("memory", "overflow", "total")],
        *[(name, ctypes.c_size_t) for name in ("in_use", "exhausted")],
    ]


class Overflow:
    """One per process. Once attached, the library stays loaded, since overflowed blocks outlive the guard."""

    def __init__(self) -> None:
        self._library: ctypes.CDLL | None = None
        self._live = Figures()
        self.resident_bytes = 0

    def attach(self, folder: str, budget_bytes: int, resident_bytes: int, limit_bytes: int) -> str | None:
        """Start overflowing into ``folder``, and return None or the reason why that is impossible.

        Memory past ``budget_bytes`` overflows, up to ``limit_bytes``. File pages are evicted when the RSS passes
        ``resident_bytes``.
        """
        if not (is_linux() and (built := find_spec(f"{__package__}._overflow"))):
            return "that needs x86-64 Linux with glibc"
        if (system := file_system(folder)) in _IN_MEMORY:
            return f"its scratch folder is on {system}, which is memory; set Dask's temporary-directory to a disk"
        if (free := shutil.disk_usage(folder).free) <= _LEAST_FREE_BYTES:
            return f"its scratch disk has only {size(free)} free"
        library = self._library or ctypes.CDLL(built.origin)
        library.ballast_attach.restype, library.ballast_figures.restype = ctypes.c_char_p, ctypes.c_void_p
        kept_free = min(max(free // 4, _LEAST_FREE_BYTES), _MOST_FREE_BYTES)
        settings = _Settings(budget_bytes, resident_bytes, limit_bytes, kept_free)
        if why_not := library.ballast_attach(os.fsencode(folder), ctypes.byref(settings)):
            return str(why_not.decode())
        self._library, self.resident_bytes = library, resident_bytes
        self._live = Figures.from_address(library.ballast_figures())
        return None

    def detach(self) -> None:
        if self._library:
            self._library.ballast_detach()

    @property
    def in_use(self) -> bool:
        return bool(self._live.in_use)

    @property
    def exhausted(self) -> str | None:
        """Why nothing more can overflow just now."""
        return (None, "it has reached ballast.overflow-limit", "its scratch disk is nearly full")[self._live.exhausted]

    def measure(self, reset_peaks: bool = False) -> Figures | None:
        """None while nothing is backed by files, in which case the kernel's own figures are accurate."""
        if not (self._library and self.in_use):
            return None
        self._library.ballast_measure(ctypes.byref(figures := Figures()), reset_peaks)
        return figures


@cache
def process_overflow() -> Overflow:
    return Overflow()


def file_system(folder: str) -> str | None:
    path = Path(folder).resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if path.is_relative_to(mount.mountpoint)]
    # Of two mounts at one path, the later hides the earlier.
    return max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype if mounts else None


def is_networked(folder: str) -> bool:
    return file_system(folder) in _NETWORKED


class Overflowing(NamedTuple):
    # Its memory, less the pages of files.
    unevictable_bytes: int
    has_room: bool


def overflowing(pid: int) -> Overflowing | None:
    """The overflow state of another process, or None if the library's pager thread is not running there."""
    process = Path(f"/proc/{pid}")
    for name in process.glob("task/*/comm"):
        with suppress(OSError):  # the thread has ended
            if (has_room := _PAGER_NAMES.get(name.read_text(errors="replace"))) is not None:
                lines = (process / "status").read_bytes().splitlines()
                kept = sum(int(line.split()[1]) * 1024 for line in lines if line.startswith((b"RssAnon", b"RssShmem")))
                return Overflowing(kept, has_room)
    return None

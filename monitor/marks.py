"""A file that says which tasks a worker is running, and outlives its process.

It is memory-mapped, so a mark costs no system call and survives SIGKILL.
"""

from __future__ import annotations

import hashlib
import mmap
import struct
from pathlib import Path

from dask_ballast.monitor.messages import Mark

KEY_BYTES = 990
_SLOT = struct.Struct(f"<dqqqH{KEY_BYTES}s")
_SLOTS = 1024  # far above any worker's threads; seceded tasks take slots too


def marks_path(scratch: str | Path, worker_address: str) -> Path:
    return Path(scratch) / f"ballast-{hashlib.sha256(worker_address.encode()).hexdigest()[:16]}.marks"


def marked_key(key: str) -> str:
    """The text of a key as a mark gives it back: very long ones are cut."""
    return key.encode(errors="replace")[:KEY_BYTES].decode(errors="ignore")


class MarkFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        with path.open("w+b") as file:
            file.truncate(_SLOT.size * _SLOTS)
            self._map = mmap.mmap(file.fileno(), 0)
        self._free = list(reversed(range(_SLOTS)))

    def put(self, mark: Mark) -> int | None:
        if not self._free:
            return None
        slot = self._free.pop()
        key = mark.key.encode(errors="replace")[:KEY_BYTES]
        _SLOT.pack_into(self._map, slot * _SLOT.size, *mark[1:], len(key), key)
        return slot

    def erase(self, slot: int | None) -> None:
        if slot is not None and not self._map.closed:
            struct.pack_into("<d", self._map, slot * _SLOT.size, 0.0)
            self._free.append(slot)

    def remove(self) -> None:
        self._map.close()
        self._path.unlink(missing_ok=True)


def take_marks(path: Path) -> list[Mark] | None:
    """Read and delete a dead worker's marks. None if it left no file."""
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return None
    path.unlink()
    return [
        Mark(key[:length].decode(errors="ignore"), start, rss, inputs, other)
        for start, rss, inputs, other, length, key in _SLOT.iter_unpack(content)
        if start
    ]

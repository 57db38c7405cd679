"""Files in which a worker marks its running tasks and their lines, for its nanny to read after the worker dies.

The marks are memory-mapped, so one costs no system call and survives SIGKILL.
"""

from __future__ import annotations

import ctypes
import hashlib
import json
import mmap
import struct
from contextlib import suppress
from pathlib import Path

from dask_ballast.monitor.deaths.signals import stack_dumps
from dask_ballast.monitor.lines.frames import candidates, written_frames
from dask_ballast.monitor.memory.counting import TEXT_BYTES, parse_frames
from dask_ballast.monitor.messages import Mark, Spot

KEY_BYTES, _SPOT_BYTES = 990, 1022
# Native code fills the fifth and sixth fields, which are its ``struct largest_block``.
_MARK = struct.Struct(f"<dqqqQ{TEXT_BYTES}sH{KEY_BYTES}sH")
_LARGEST_BLOCK_AT = struct.calcsize("<dqqq")
_SLOT = struct.Struct(f"{_MARK.format}{_SPOT_BYTES}s")
_SPOT = struct.Struct(f"<H{_SPOT_BYTES}s")
_SLOTS = 512  # far above any worker's threads; seceded tasks take slots too


def marks_path(scratch: str | Path, worker_address: str) -> Path:
    return Path(scratch) / f"ballast-{hashlib.sha256(worker_address.encode()).hexdigest()[:16]}.marks"


def marked_key(key: str) -> str:
    """The key's text as it is read back from a mark, which truncates long keys."""
    return key.encode(errors="replace")[:KEY_BYTES].decode(errors="ignore")


class MarkFile:
    def __init__(self, path: Path) -> None:
        """Raises OSError if the disk is full."""
        self._path = path
        try:
            # Written in full: touching a page that the disk has no room for would be SIGBUS.
            path.write_bytes(bytes(_SLOT.size * _SLOTS))
            with path.open("r+b") as file:
                self._map = mmap.mmap(file.fileno(), 0)
            self._stacks = path.with_suffix(".stacks").open("wb")
        except OSError:
            remove_marks(path)
            raise
        self._free = list(reversed(range(_SLOTS)))
        stack_dumps().write_to(self._stacks)

    def put(self, mark: Mark) -> int | None:
        if not self._free:
            return None
        slot = self._free.pop()
        key = mark.key.encode(errors="replace")[:KEY_BYTES]
        _MARK.pack_into(self._map, slot * _SLOT.size, *mark[1:5], 0, b"", len(key), key, 0)
        return slot

    def largest_block(self, slot: int) -> ctypes.c_char:
        """The start of that part of a mark. The file stays mapped for as long as the result lives."""
        return ctypes.c_char.from_buffer(self._map, slot * _SLOT.size + _LARGEST_BLOCK_AT)

    def note(self, slot: int, spot: Spot) -> None:
        text = json.dumps(spot).encode()
        if len(text) <= _SPOT_BYTES:
            with suppress(ValueError, TypeError):  # closed by another thread
                _SPOT.pack_into(self._map, (slot + 1) * _SLOT.size - _SPOT.size, len(text), text)

    def erase(self, slot: int | None) -> None:
        if slot is not None and not self._map.closed:
            struct.pack_into("<d", self._map, slot * _SLOT.size, 0.0)
            self._free.append(slot)

    def remove(self) -> None:
        stack_dumps().stop()
        self._stacks.close()
        with suppress(BufferError):  # a task still runs, and may write its largest block
            self._map.close()
        remove_marks(self._path)


def read_marks(path: Path) -> list[Mark] | None:
    """None if the worker left no file."""
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return None
    slots = _SLOT.iter_unpack(content[: len(content) - len(content) % _SLOT.size])
    return [
        Mark(
            key[:length].decode(errors="ignore"), start, rss, inputs, other,
            block_bytes, candidates(parse_frames(frames)), _spot(spot[:noted]),
        )
        for start, rss, inputs, other, block_bytes, frames, length, key, noted, spot in slots
        if start
    ]  # fmt: skip


def _spot(text: bytes) -> Spot | None:
    with suppress(ValueError):  # there is none, or the worker was killed as it wrote
        return Spot(*json.loads(text))
    return None


def last_lines(path: Path) -> list[str]:
    """The user's lines that the task threads were executing when a signal ended the process."""
    with suppress(FileNotFoundError):
        threads = path.with_suffix(".stacks").read_text("ascii", "replace").split("\n\n")
        # Skip the main thread, which may be in the user's script that started the worker.
        tasks = [text for text in threads if " in _run_task" in text or " in _run_actor" in text]
        return [at for text in tasks if (at := candidates(written_frames(text.partition(" in _run_")[0])))]
    return []


def remove_marks(path: Path) -> None:
    path.unlink(missing_ok=True)
    path.with_suffix(".stacks").unlink(missing_ok=True)

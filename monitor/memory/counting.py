"""ctypes bindings of the native library that counts each task's memory. See native/counting/counting.h."""

from __future__ import annotations

import ctypes
import sys
import threading
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from typing import Any, NamedTuple

from dask_ballast.monitor.memory.interpreter import find_layout
from dask_ballast.monitor.system import is_linux

TEXT_BYTES = 600


class _Place(ctypes.Structure):
    _fields_ = [
        *[(name, ctypes.c_size_t) for name in ("held_bytes", "most_bytes", "part")],
        ("text", ctypes.c_char * TEXT_BYTES),
        ("private", ctypes.c_size_t * 2),
    ]


class Allocation(NamedTuple):
    """What a task has allocated at one place in the code."""

    # The id of the innermost Dask task, and the file, line and function of each frame, innermost first.
    part: int
    frames: list[tuple[str, str, str]]
    most_bytes: int
    is_latest: bool


class Ledger(ctypes.Structure):
    _fields_ = [
        *[(f"{name}_bytes", ctypes.c_size_t) for name in ("held", "peak", "located", "assigned")],
        *[(name, ctypes.c_size_t) for name in ("place_count", "last", "largest")],
        ("places", _Place * 32),
    ]

    def allocations(self) -> Iterator[Allocation]:
        for place in self.places[: self.place_count]:
            frames = parse_frames(place.text)
            yield Allocation(place.part, frames, place.most_bytes, ctypes.addressof(place) == self.last)


def parse_frames(text: bytes) -> list[tuple[str, str, str]]:
    """The file, line and function of each frame in a place's text."""
    rows = (row for line in text.partition(b"\0")[0].split(b"\n")[:-1] if len(row := line.split(b"\t")) == 3)
    return [(_decoded(file), line.decode(), _decoded(name)) for file, name, line in rows]


def _decoded(text: bytes) -> str:
    return text.decode("unicode_escape", "replace")


class Counter:
    """One per process. While counting, it is also a no-op import hook, to hook new libraries as they load."""

    def __init__(self, path: str) -> None:
        # Calls through PyDLL keep the GIL, so a task's thread need not wait to get it back.
        self._library, self._library_with_gil = ctypes.CDLL(path), ctypes.PyDLL(path)
        for function in (
            self._library_with_gil.ballast_open,
            self._library_with_gil.ballast_close,
            self._library_with_gil.ballast_update,
        ):
            function.argtypes, function.restype = [ctypes.POINTER(Ledger)], None
        self._event_loop_bytes = ctypes.c_size_t.in_dll(self._library, "ballast_event_loop_bytes")
        self._threads = threading.local()
        self._layout = find_layout()
        if self._layout:
            self._library.ballast_describe_python(ctypes.byref(self._layout))

    def start(self) -> None:
        """Call this from the worker's event loop, whose allocations are then charged to no task."""
        self._library.ballast_count(True)
        self.hook_libraries()
        sys.meta_path.insert(0, self)

    def stop(self) -> None:
        self._library.ballast_count(False)
        # A new list: shrinking the old one would make an import in another thread skip a finder.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]

    def hook_libraries(self) -> None:
        self._library.ballast_hook_libraries()

    def find_spec(self, *args: Any, **options: Any) -> None:
        self.hook_libraries()

    @property
    def event_loop_bytes(self) -> int:
        """All that the event loop has allocated so far, as for fetches and for reading spilled results."""
        return self._event_loop_bytes.value

    def open(self, largest_block: ctypes.c_char | None = None) -> Ledger:
        """Start counting for the calling thread. This reuses, and so overwrites, the thread's previous ledger.

        The size and place of the task's largest block are written at ``largest_block``, which must outlive the task.
        """
        try:
            ledger: Ledger = self._threads.ledger
        except AttributeError:
            ledger = self._threads.ledger = Ledger.from_buffer(bytearray(self._library.ballast_ledger_size()))
        self._library_with_gil.ballast_open(ledger)
        if largest_block is not None:
            ledger.largest = ctypes.addressof(largest_block)
        return ledger

    def update(self, ledger: Ledger) -> None:
        """Counts the pages that have been touched since they were allocated."""
        self._library_with_gil.ballast_update(ledger)

    def close(self, ledger: Ledger) -> None:
        self._library_with_gil.ballast_close(ledger)


@cache
def process_counter() -> Counter | None:
    built = is_linux() and find_spec(f"{__package__}._counting")
    return Counter(built.origin) if built and built.origin else None

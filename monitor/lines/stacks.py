"""Reads the frames of other threads safely.

Python 3.11 may collect garbage while it makes a frame's object, and so let other threads run. The frame may then be
gone, or another thread may ask for frames too, which deadlocks the process (CPython's issue 106883).
"""

from __future__ import annotations

import gc
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import FrameType

from dask_ballast.monitor.patches import Patches

_COLLECTS_ANYWHERE = sys.version_info < (3, 12)
_lock = threading.RLock()
if _COLLECTS_ANYWHERE and hasattr(os, "register_at_fork"):
    # A child forked while collection is suspended would never collect.
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@contextmanager
def frames_of(threads: Iterable[int | None]) -> Iterator[dict[int, FrameType]]:
    """The current frames of these threads.

    The caller's own frame is dropped: it would form a cycle that keeps every thread's variables alive until the next
    collection.
    """
    with _no_collection():
        frames = sys._current_frames()
        for other in frames.keys() - set(threads):
            del frames[other]
        yield frames


def protect_profilers(patches: Patches) -> None:
    """Dask's profilers ask for frames too, and a collection in their call would deadlock ours."""
    if _COLLECTS_ANYWHERE:
        patches.wrap(sys, "_current_frames", _call_without_gc)


def _call_without_gc(current_frames: Callable[[], object]) -> object:
    with _no_collection():
        return current_frames()


@contextmanager
def _no_collection() -> Iterator[None]:
    if not _COLLECTS_ANYWHERE:
        yield
        return
    # Not gc.disable, which tasks switch for their own reasons.
    with _lock:
        before = gc.get_threshold()
        try:
            gc.set_threshold(0)
            yield
        finally:
            gc.set_threshold(*before)

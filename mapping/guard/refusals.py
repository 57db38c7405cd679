"""Recognises a refused allocation in whatever a library has made of it."""

from __future__ import annotations

import errno
import math
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

from dask_ballast.monitor.frames import own_file

_WORDS = re.compile(
    r"MemoryError|bad_alloc|out of memory|(cannot|unable to|failed to|could not|can't) allocate memory"
    r"|(m|re)alloc\b.*\bfailed|failed to map segment|can't start new thread|failed to launch worker thread",
    re.IGNORECASE,
)
_ARROW_SIZE = re.compile(r"alloc of size (\d+) failed")


class Refusal(NamedTuple):
    # The size of the allocation, where its error tells.
    asked_bytes: int = 0
    # The process's size at that moment.
    rss_bytes: int = 0
    # File, line and function, outermost first.
    stack: tuple[tuple[str, int, str], ...] = ()


def speaks_of_memory(text: str) -> bool:
    return bool(_WORDS.search(text[:2000]))


def let_go(error: BaseException) -> None:
    """Of what its frames hold. Left in a cycle, that stays in memory, and a buffer there crashes Python's collector."""
    for each in _chain(error):
        traceback.clear_frames(each.__traceback__)


@contextmanager
def refusable() -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        let_go(error)


def _chain(error: BaseException) -> list[BaseException]:
    chain = [error]
    for each in chain:
        linked = (each.__cause__, each.__context__, *(each.exceptions if isinstance(each, BaseExceptionGroup) else ()))
        chain += [other for other in linked if other is not None and not any(other is seen for seen in chain)]
    return chain


def refusal_in(error: BaseException, rss_bytes: int = 0) -> Refusal | None:
    found = [each for each in _chain(error) if _is_refusal(each)]
    if not found:
        return None
    frames = [frame for each in {id(e): e for e in (error, found[-1])}.values() for frame in _frames(each)]
    return Refusal(max(map(_asked_bytes, found)), rss_bytes, tuple(frames[-60:]))


def error_within(result: object) -> MemoryError | None:
    """One that the task has returned in a wrapper."""
    fields = object.__getattribute__(result, "__dict__") if type(result).__dictoffset__ else {}
    found = (each for each in islice(fields.values(), 4) if type(each) is MemoryError)
    return next(found, None)


def _is_refusal(error: BaseException) -> bool:
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
        return True
    return any(isinstance(part, str) and speaks_of_memory(part) for part in error.args)


def _asked_bytes(error: BaseException) -> int:
    if hasattr(error, "shape") and hasattr(error, "dtype"):  # NumPy's
        return int(math.prod(error.shape) * error.dtype.itemsize)
    sizes = [_ARROW_SIZE.search(part) for part in error.args if isinstance(part, str)]
    return max((int(size[1]) for size in sizes if size), default=0)


def _frames(error: BaseException) -> list[tuple[str, int, str]]:
    walked = traceback.walk_tb(error.__traceback__)
    return [(own_file(frame) or frame.f_code.co_filename, line, frame.f_code.co_name) for frame, line in walked]

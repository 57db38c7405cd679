"""Refuses the allocation that would kill the worker, through the kernel's limit on a process's data.

The limit counts pages that are mapped and the nanny counts pages that are touched, so it is set to the ceiling plus
the difference between the two. That difference is believed only as measured while no task runs: a task's fresh
array is untouched too.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import msgpack

from dask_ballast.mapping.guard.reserves import Reserves
from dask_ballast.monitor.patches import Patches
from dask_ballast.monitor.system import is_linux, libc, open_proc, read_proc

with suppress(ImportError):  # Windows has none
    import _posixsubprocess
    import resource

# The limit is not lowered to within this of what is mapped, since the event loop must go on.
_BREATH_BYTES = 2**20
# A task that creeps up on the limit is stopped this far below it, or the loop might be the one refused.
RESERVE_BYTES = 6 * 2**20
_MADV_DONTNEED, _MADV_PAGEOUT = 4, 21


def why_not() -> str | None:
    """Why allocations cannot be refused in this process, if they cannot."""
    if not is_linux():
        return "only Linux can refuse them"
    before = resource.getrlimit(resource.RLIMIT_DATA)
    try:
        # Some sandboxes take the limit and ignore it.
        resource.setrlimit(resource.RLIMIT_DATA, (_sizes(_statm())[1] + 2**26, before[1]))
        mmap.mmap(-1, 2**27, flags=mmap.MAP_PRIVATE).close()
    except OSError:
        return None
    except ValueError:
        return "its hard RLIMIT_DATA is too low"
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)
    return "its kernel ignores RLIMIT_DATA"


class Backstop:
    def __init__(self, ceiling_bytes: int, threads: int) -> None:
        self._ceiling_bytes = ceiling_bytes
        self._before = resource.getrlimit(resource.RLIMIT_DATA)
        self._untouched_bytes = self.limit_bytes = self._threads = 0
        self._lifts = 1  # until the limit is known
        stack = resource.getrlimit(resource.RLIMIT_STACK)[0]
        self._stack_bytes = stack if stack > 0 else 2**21
        self._patches = Patches()
        self._reserves = Reserves(threads, self._patches)
        # A child would inherit the limit, though its memory is not the worker's.
        for owner, name in ((subprocess, "_fork_exec"), (_posixsubprocess, "fork_exec"), (os, "posix_spawn")):
            self._patches.wrap(owner, name, self._unlimited)
        self._patches.wrap(os, "fork", self._fork)
        self._patches.wrap(
            os, "system", lambda system, command: system(b"ulimit -Sd $(ulimit -Hd); " + os.fsencode(command))
        )
        self._patches.wrap(threading.Thread, "start", self._start_thread)
        self._patches.wrap(msgpack, "dumps", self._pack)
        _leave_holes()
        self.adjust(at_rest=True)
        self._lifts -= 1
        self._apply()

    def close(self) -> None:
        self._lifts += 1
        self._apply()
        self._patches.undo()
        self._reserves.close()

    def adjust(self, at_rest: bool, arriving_bytes: int = 0) -> None:
        """The buffer of a message that is still arriving is untouched too, but not for long."""
        (rss, mapped), before = _sizes(_statm()), self.limit_bytes
        # While tasks run, only libraries' reserves and threads' stacks are known to stay untouched.
        known = 0
        if self._reserves.are_due(self._ceiling_bytes - rss):
            known = self._make_reserves()
            mapped = _sizes(_statm())[1]
        threads, self._threads = self._threads, os.stat("/proc/self/task").st_nlink  # noqa: PTH116 (for every task)
        known += max(0, self._threads - threads) * self._stack_bytes
        believed = min(self._untouched_bytes + known, mapped - rss)
        self._untouched_bytes = max(believed, mapped - rss - arriving_bytes) if at_rest else believed
        limit = max(self._ceiling_bytes + self._untouched_bytes + RESERVE_BYTES // 2, mapped + _BREATH_BYTES)
        limit = limit if at_rest else min(limit, before + known)
        if limit != self.limit_bytes:
            self.limit_bytes = limit
            self._apply()

    def file_bytes(self) -> int:
        return int(os.pread(_statm(), 256, 0).split()[2]) * mmap.PAGESIZE

    def left_bytes(self) -> int:
        """What may still be mapped."""
        return sys.maxsize if self._lifts else self.limit_bytes - _sizes(_statm())[1]

    def gasp(self) -> None:
        """Lift the limit without allocating anything, until it is next applied."""
        resource.setrlimit(resource.RLIMIT_DATA, self._before)

    @contextmanager
    def lifted(self) -> Iterator[None]:
        self._lifts += 1
        self._apply()
        try:
            yield
        finally:
            self._lifts -= 1
            # What was mapped meanwhile may be past the limit.
            self.limit_bytes = max(self.limit_bytes, _sizes(_statm())[1] + _BREATH_BYTES)
            self._apply()

    def allow(self, count: int) -> None:
        """That much more than is mapped, until it is next adjusted. A lift across an await would free tasks too."""
        self.limit_bytes = max(self.limit_bytes, _sizes(_statm())[1] + count + _BREATH_BYTES)
        self._apply()

    def _make_reserves(self) -> int:
        """The bytes that they map. Whatever a task maps during the lift would count too, so it is short and rare."""
        self.allow(RESERVE_BYTES // 2)  # for the search
        if not (steps := self._reserves.missing()):
            return 0
        mapped = _sizes(_statm())[1]
        with self.lifted():
            for step in steps:
                step()
        return max(0, _sizes(_statm())[1] - mapped)

    def _apply(self) -> None:
        own, hard = self._before
        limit = self.limit_bytes if own == resource.RLIM_INFINITY else min(own, self.limit_bytes)
        resource.setrlimit(resource.RLIMIT_DATA, (own if self._lifts else limit, hard))

    def _unlimited(self, start: Any, *args: Any, **options: Any) -> Any:
        with self.lifted():
            return start(*args, **options)

    def _pack(self, pack: Any, *args: Any, **options: Any) -> Any:
        """Each message starts with a buffer that fits no hole, and a worker that cannot send one closes."""
        try:
            return pack(*args, **options)
        except MemoryError:
            if self.left_bytes() > _BREATH_BYTES:
                raise
        self.allow(_BREATH_BYTES)
        return pack(*args, **options)

    def _start_thread(self, start: Any, thread: threading.Thread) -> None:
        self._threads += 1
        self._untouched_bytes += self._stack_bytes
        self.limit_bytes += self._stack_bytes
        self._apply()
        start(thread)

    def _fork(self, fork: Any) -> Any:
        if (pid := fork()) == 0:
            self._lifts += 1
            self._apply()
        return pid


def release_files() -> None:
    """Pages of mapped files pass the limit and count for the nanny: a shuffle's, or the code of a late import."""
    for line in read_proc("maps").splitlines():
        span, rights, *_, path = line.split()
        start, stop = (int(address, 16) for address in span.split(b"-"))
        # Paging out passes over what other workers map too. A library's code is never written, so it can be dropped.
        is_code = rights == b"r-xp" and b".so" in path
        if (is_code or rights.endswith(b"s")) and stop - start > _BREATH_BYTES:
            advice = _MADV_DONTNEED if is_code else _MADV_PAGEOUT
            libc("madvise")(ctypes.c_void_p(start), ctypes.c_size_t(stop - start), advice)


@cache
def _statm() -> int:
    return open_proc("statm")


def _sizes(statm: int) -> tuple[int, int]:
    """The bytes that are resident, and those that count against the limit."""
    fields = os.pread(statm, 256, 0).split()
    return int(fields[1]) * mmap.PAGESIZE, int(fields[5]) * mmap.PAGESIZE


@cache
def _leave_holes() -> None:
    """A reserve for the event loop: free pieces of its thread's heap, each too small for a task's arrays."""
    malloc, free = libc("malloc"), libc("free")
    malloc.restype, free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
    for hole, _wall in [(malloc(120_000), malloc(2_000)) for _ in range(32)]:
        free(hole)

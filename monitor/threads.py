"""Divides a peak among the tasks that ran at once.

The kernel has one peak for a process, but it charges the clearing of new pages to the thread that touches
them. So system time says roughly who took the memory.
"""

from __future__ import annotations

import threading
import time

import psutil

# Reading every thread is slow, so a reading is reused until this much memory or time has changed.
_STALE_BYTES, _STALE_SECONDS = 4 * 2**20, 0.5

Reading = dict[int, float]


class ThreadTimes:
    def __init__(self) -> None:
        self._process = psutil.Process()
        self._last: tuple[Reading, int, float] = ({}, 0, 0.0)

    def before(self, rss_bytes: int) -> Reading:
        reading, rss_then, when = self._last
        fresh = abs(rss_bytes - rss_then) < _STALE_BYTES and time.monotonic() - when < _STALE_SECONDS
        return reading if fresh else self._read(rss_bytes)

    def share(self, before: Reading, rss_bytes: int, own_thread: int | None, task_threads: set[int]) -> float:
        """What other tasks' threads did not take. A library's own threads count for every task."""
        spent = {thread: seconds - before.get(thread, 0.0) for thread, seconds in self._read(rss_bytes).items()}
        others = task_threads - {own_thread}
        theirs = sum(spent.get(t.native_id or 0, 0.0) for t in threading.enumerate() if t.ident in others)
        total = sum(spent.values())
        return 1 - theirs / total if total > 0 else 1.0

    def _read(self, rss_bytes: int) -> Reading:
        reading = {thread.id: thread.system_time for thread in self._process.threads()}
        self._last = (reading, rss_bytes, time.monotonic())
        return reading

"""Measures whether a worker's running tasks are working or blocked.

Time in the kernel's run queue counts as work, because on a busy host a working task may get little CPU time.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Collection
from contextlib import suppress

from dask_ballast.monitor.system import read_proc

_INTERVAL_SECONDS = 1.0
# A process whose size changes by this much is working, though it may be waiting for pages.
_CHANGE_BYTES = 4 * 2**20


class CpuActivity:
    def __init__(self) -> None:
        # Of one core, over the last second.
        self.percent = 100.0
        self._at, self._cpu_seconds, self._rss_bytes = time.monotonic(), time.process_time(), 0
        self._queued: dict[int, int] = {}

    def sample(self, threads: Collection[int], rss_bytes: int) -> None:
        if (seconds := time.monotonic() - self._at) < _INTERVAL_SECONDS:
            return
        queued = {}
        for thread in threading.enumerate():
            if thread.ident in threads and thread.native_id:
                with suppress(OSError):
                    queued[thread.native_id] = int(read_proc(f"task/{thread.native_id}/schedstat").split()[1])
        queued_seconds = sum(now - self._queued.get(thread, now) for thread, now in queued.items()) / 1e9
        cpu = time.process_time()
        growing = abs(rss_bytes - self._rss_bytes) > _CHANGE_BYTES
        self.percent = max(100.0 * growing, 100 * (cpu - self._cpu_seconds + queued_seconds) / seconds)
        self._at, self._cpu_seconds, self._rss_bytes, self._queued = self._at + seconds, cpu, rss_bytes, queued

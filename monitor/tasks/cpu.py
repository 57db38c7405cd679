"""Divides a task's time into computing, waiting for a core, and the rest, by the kernel's count for its thread."""

from __future__ import annotations

import os
import threading
from contextlib import suppress

from dask_ballast.monitor.system import open_proc


class CpuMeter:
    """A pool's thread does nothing between tasks, so one reading after each task is enough."""

    def __init__(self) -> None:
        self._threads: dict[int | None, tuple[int, int, int]] = {}
        self._closed = False
        for thread in threading.enumerate():
            self.spent(thread.ident, 0.0)

    def spent(self, thread: int | None, seconds: float) -> tuple[float | None, float | None]:
        """Split the ``seconds`` of the thread's last task into CPU time and blocked time. None where unknown."""
        if self._closed:
            return None, None
        try:
            descriptor, ran_before, queued_before = self._threads.get(thread) or self._open(thread)
            ran, queued, _ = map(int, os.pread(descriptor, 128, 0).split())
        except OSError:  # not Linux, or the thread has ended
            self._forget(thread)
            return None, None
        self._threads[thread] = (descriptor, ran, queued)
        computing = min(seconds, (ran - ran_before) / 1e9)
        return computing, max(0.0, seconds - computing - (queued - queued_before) / 1e9)

    def close(self) -> None:
        self._closed = True
        for thread in list(self._threads):
            self._forget(thread)

    def _open(self, thread: int | None) -> tuple[int, int, int]:
        native = {live.ident: live.native_id for live in threading.enumerate()}
        for ended in self._threads.keys() - native.keys():
            self._forget(ended)
        self._threads[thread] = (open_proc(f"task/{native.get(thread)}/schedstat"), 0, 0)
        return self._threads[thread]

    def _forget(self, thread: int | None) -> None:
        with suppress(KeyError):
            os.close(self._threads.pop(thread)[0])

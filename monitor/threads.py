"""Divides a peak among the tasks that ran at once.

The kernel has one peak for a process, but it charges the clearing of new pages to the thread that touches
them. So system time says roughly who took the memory.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Hashable
from typing import Any

import psutil
from distributed import Worker

# Reading every thread is slow, so a reading is reused until this much memory or time has changed.
_STALE_BYTES, _STALE_SECONDS = 4 * 2**20, 0.5
# System time is counted in ticks of 10 ms, so a task may have taken this much unseen.
_TICK_SECONDS, _UNSEEN_SECONDS = 0.01, 0.002
# In the names of the threads that run tasks.
_POOL = "Dask-Default-Threads"

Reading = dict[int, float]


class ThreadTimes:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._process = psutil.Process()
        self._last: tuple[Reading, int, float] = ({}, 0, 0.0)
        # For each thread, the kind of the last task that it finished, and when.
        self._finished: dict[int | None, tuple[Hashable, float]] = {}

    def before(self, rss_bytes: int) -> Reading:
        reading, rss_then, when = self._last
        fresh = abs(rss_bytes - rss_then) < _STALE_BYTES and time.monotonic() - when < _STALE_SECONDS
        return reading if fresh else self._read(rss_bytes)

    def finished(self, task: Any) -> None:
        self._finished[self._worker.threads.get(task.key)] = (_kind(task), time.monotonic())

    def share(self, task: Any, seconds: float, before: Reading, rss_bytes: int) -> tuple[float, float]:
        """The part of the peak that a finished task and those like it took, and how many they count as.

        A library's threads count for every task.
        """
        worker, began = self._worker, time.monotonic() - seconds
        spent = {thread: now - before.get(thread, 0.0) for thread, now in self._read(rss_bytes).items()}
        kinds = {thread: kind for thread, (kind, ended) in self._finished.items() if ended > began}
        busy, tasks = dict(worker.active_threads), worker.state.tasks
        kinds |= {thread: _kind(tasks[key]) for thread, key in busy.items() if key in tasks}
        mine, threads = worker.threads.get(task.key), threading.enumerate()
        taken_by = {t.ident: spent.get(t.native_id or 0, 0.0) for t in threads if t.ident != mine}
        # A task that ended just now has left its thread, and Dask does not yet say which that was.
        ending = [_kind(other) for other in worker.state.executing if other.key not in (task.key, *busy.values())]
        left = [t.ident for t in threads if _POOL in t.name and t.ident not in (mine, *busy)]
        kinds |= dict(zip(sorted(left, key=lambda thread: -taken_by.get(thread, 0.0)), ending, strict=False))
        others = [(kinds[thread], taken) for thread, taken in taken_by.items() if thread in kinds]
        # This thread is the event loop, which works for no task.
        total = sum(spent.values()) - spent.get(threading.get_native_id(), 0.0) + _UNSEEN_SECONDS
        own = total - sum(taken for _, taken in others)
        # Time is too rough to tell alike tasks apart, so they share evenly, but for one that has hardly begun.
        alike = [taken for kind, taken in others if kind == _kind(task)]
        count = 1 + sum(min(1.0, 2 * (taken + _TICK_SECONDS) / max(own, _TICK_SECONDS)) for taken in alike)
        return (own + sum(alike)) / total, count

    def _read(self, rss_bytes: int) -> Reading:
        reading = {thread.id: thread.system_time for thread in self._process.threads()}
        self._last = (reading, rss_bytes, time.monotonic())
        return reading


def _kind(task: Any) -> Hashable:
    return task.prefix, (sum(dependency.nbytes or 0 for dependency in task.dependencies) >> 20).bit_length()

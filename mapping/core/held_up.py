"""Deadlock avoidance: detects running tasks that seem to wait for another, and forces out the tasks behind them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence

from dask_ballast.mapping.strategies.strategy import Task, Worker

# How long a task must run to count as held up: on a worker whose CPU is idle, and on a busy one.
BLOCKED_SECONDS, BUSY_SECONDS = 3.0, 60.0
_IDLE_PERCENT = 25
# The least time between two forced placements on one worker.
_RESCUE_SECONDS = 0.3


def is_overdue(seconds: float, usual_seconds: float | None, cpu_percent: float) -> bool:
    least_seconds = BLOCKED_SECONDS if cpu_percent < _IDLE_PERCENT else BUSY_SECONDS
    return seconds > max(least_seconds, 2 * (usual_seconds or 0.0))


class Rescues:
    def __init__(self) -> None:
        self.waiting_since: dict[Hashable, float] = {}
        self._counts: Counter[Hashable] = Counter()
        self._forced_at: dict[str, float] = {}

    def forget(self, item: Hashable) -> None:
        self._counts.pop(item, None)

    def worker_for(
        self, item: Hashable, task: Task, workers: Sequence[Worker], now: float, waited: float
    ) -> str | None:
        """A worker that would start the task soon, or None. The required wait doubles each time a task is forced."""
        if waited < BLOCKED_SECONDS * 2 ** self._counts[item]:
            return None
        candidates = [
            worker
            for worker in workers
            if (worker.assigned < worker.threads or (worker.free_slots > 0 and not worker.held_up))
            and now - self._forced_at.get(worker.name, -_RESCUE_SECONDS) >= _RESCUE_SECONDS
            and _may_risk(task, worker, waited)
        ]
        if not candidates:
            return None
        name = min(candidates, key=lambda w: (w.held_up, w.assigned >= w.threads, -w.available_bytes)).name
        self._counts[item] += 1
        self._forced_at[name] = now
        return name


def _may_risk(task: Task, worker: Worker, waited: float) -> bool:
    """Whether the task may be forced onto the worker.

    A task may need less than its kind's estimate, so one that seems not to fit is tried at once on a worker that can
    overflow, and after ``BUSY_SECONDS`` on any other.
    """
    limit, thresholds = worker.memory_limit_bytes, worker.thresholds
    certain = max(task.certain_bytes, task.input_bytes) - thresholds.overflow_bytes
    if limit <= task.killed_limit_bytes < task.largest_limit_bytes or certain > thresholds.terminate * limit:
        return False
    load = worker.load(task)
    if task.peak_bytes is None and limit < task.largest_limit_bytes:
        load = load._replace(need_bytes=task.standstill_bytes or 0)
    fits = load.fits_alone(limit, thresholds) and not load.must_wait(limit, thresholds)
    return fits or not thresholds.fragile or waited > BUSY_SECONDS

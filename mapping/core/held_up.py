"""When a running task is taken to wait for another, so that what is held back behind it must get its chance."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence

from dask_ballast.mapping.strategies.strategy import Task, Worker

# For a worker whose CPU is idle, and for any.
BLOCKED_SECONDS, BUSY_SECONDS = 3.0, 60.0
_IDLE_PERCENT = 25
# A worker takes one task against its strategy's will in this time.
_RESCUE_SECONDS = 0.3


def is_overdue(seconds: float, usual_seconds: float | None, cpu_percent: float) -> bool:
    patience = BLOCKED_SECONDS if cpu_percent < _IDLE_PERCENT else BUSY_SECONDS
    return seconds > max(patience, 2 * (usual_seconds or 0.0))


class Rescues:
    def __init__(self) -> None:
        self.waiting_since: dict[Hashable, float] = {}
        self._counts: Counter[Hashable] = Counter()
        self._taken_at: dict[str, float] = {}

    def forget(self, item: Hashable) -> None:
        self._counts.pop(item, None)

    def worker_for(
        self, item: Hashable, task: Task, workers: Sequence[Worker], now: float, waited: float
    ) -> str | None:
        """A worker that would start the task soon. A task that comes back waits twice as long for its next chance."""
        if waited < BLOCKED_SECONDS * 2 ** self._counts[item]:
            return None
        able = [
            worker
            for worker in workers
            if (worker.assigned < worker.threads or (worker.free_slots > 0 and not worker.held_up))
            and now - self._taken_at.get(worker.name, -_RESCUE_SECONDS) >= _RESCUE_SECONDS
            and _may_risk(task, worker, waited)
        ]
        if not able:
            return None
        name = min(able, key=lambda w: (w.held_up, w.assigned >= w.threads, -w.available_bytes)).name
        self._counts[item] += 1
        self._taken_at[name] = now
        return name


def _may_risk(task: Task, worker: Worker, waited: float) -> bool:
    """This task may be lighter than its kind. That is tried where it would overflow if not, and elsewhere at last."""
    limit, thresholds = worker.memory_limit_bytes, worker.thresholds
    certain = max(task.certain_bytes, task.input_bytes) - thresholds.overflow_bytes
    if limit <= task.killed_limit_bytes < task.largest_limit_bytes or certain > thresholds.terminate * limit:
        return False
    load = worker.load(task)
    if task.peak_bytes is None and limit < task.largest_limit_bytes:
        load = load._replace(need_bytes=task.standstill_bytes or 0)
    fits = load.fits_alone(limit, thresholds) and not load.must_wait(limit, thresholds)
    return fits or not thresholds.fragile or waited > BUSY_SECONDS

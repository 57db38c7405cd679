"""Tracks the tasks and results lost with a dead worker until they are recomputed or no longer needed."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from distributed import Scheduler
from distributed.scheduler import TaskState, WorkerState

from dask_ballast.monitor.messages import COPIES_ANNOTATION


class Recovery:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self.owed: dict[str, set[Any]] = {}

    def died(self, worker: WorkerState) -> bool:
        """Call this before Dask forgets the worker. Returns whether any task or result was lost."""
        lost = [task for task in worker.has_what if not self._lives_elsewhere(task, worker)]
        if keys := {task.key for task in (*worker.processing, *lost)}:
            self.owed.setdefault(str(worker.name), set()).update(keys)
        return bool(keys)

    def settled(self, key: Any, finish: str) -> Iterator[str]:
        """The dead workers whose recovery this transition completes."""
        task = self._scheduler.tasks.get(key)
        unwanted = finish == "released" and not (task and (task.waiters or task.who_wants))
        if unwanted or finish in ("memory", "erred", "forgotten"):
            for name, keys in list(self.owed.items()):
                keys.discard(key)
                if not keys:
                    del self.owed[name]
                    yield name

    def _lives_elsewhere(self, task: TaskState, worker: WorkerState) -> bool:
        copies = map(self._scheduler.tasks.get, (task.annotations or {}).get(COPIES_ANNOTATION) or [task.key])
        return any(holder is not worker for copy in copies if copy for holder in copy.who_has or ())

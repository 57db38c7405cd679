"""Records the graphs that clients submit, so that a run can be replayed.

A submission is JSON: ``tasks`` (number, key, numbers of its dependencies, priority, notes), the numbers that
the client ``wants``, and those that it has released since the last one: ``spent`` while tasks still needed
them, and ``dropped`` afterwards. A large submission takes several rows.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from dask.utils import parse_bytes
from distributed import Scheduler
from distributed.scheduler import TaskState

from dask_ballast.monitor.bounded import keep_newest
from dask_ballast.monitor.lines.functions import own_function
from dask_ballast.monitor.messages import PIN_ANNOTATION

_TASKS_PER_ROW = 10_000


@lru_cache(maxsize=256)
def declared_bytes(declared: str) -> int | None:
    """None for an annotation that is no size. It may be meant for another tool."""
    with suppress(ValueError, OverflowError):
        return size if (size := parse_bytes(declared)) >= 0 else None
    return None


class Submissions:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._count = 0
        self._functions: dict[int, int] = {}
        self.numbers: dict[Any, int] = {}
        self.wanted: set[Any] = set()
        self._released: dict[str, list[int]] = {}

    def released(self, key: Any, stimulus_id: str) -> None:
        self.wanted.discard(key)
        why = "spent" if stimulus_id.startswith("task-finished") else "dropped"
        self._released.setdefault(why, []).append(self.numbers[key])

    def rows(self, keys: Collection[Any], wanted: Collection[Any]) -> Iterator[str]:
        numbers, tasks = self.numbers, self._scheduler.tasks
        fresh = [tasks[key] for key in keys if key not in numbers]
        earlier = {dependency for task in fresh for dependency in task.dependencies if dependency.key not in numbers}
        fresh += earlier.difference(fresh)
        for task in fresh:
            numbers[task.key] = self._count
            self._count += 1
        rootish: dict[Any, int] = {}
        entries = [
            (
                numbers[task.key],
                str(task.key),
                [] if task.who_has else [numbers[d.key] for d in task.dependencies if d.key in numbers],
                task.priority,
                self._notes(task, rootish),
            )
            for task in fresh
        ]
        while len(entries) > _TASKS_PER_ROW:
            yield json.dumps({"tasks": entries[-_TASKS_PER_ROW:]})
            del entries[-_TASKS_PER_ROW:]
        wanted = [key for key in wanted if key in numbers]
        self.wanted.update(wanted)
        yield json.dumps({"tasks": entries, "wants": [numbers[key] for key in wanted]} | self.take_released())

    def take_released(self) -> dict[str, list[int]]:
        taken, self._released = self._released, {}
        return taken

    def _notes(self, task: TaskState, rootish: dict[Any, int]) -> dict[str, Any]:
        if task.who_has:
            return {"held": task.get_nbytes(), "on": [str(worker.name) for worker in task.who_has]}
        group, scheduler = task.group, self._scheduler
        if group not in rootish:
            few = len(group.dependencies) < scheduler.rootish_tg_threshold and (
                sum(map(len, group.dependencies)) < scheduler.rootish_tg_dependencies_threshold
            )
            rootish[group] = len(group) * few
        # "kin" is the size of the task's group if that may be root-ish, else 0. Dask queues a group that has more tasks
        # than twice the cluster's threads.
        notes: dict[str, Any] = {"kin": 2**31 if getattr(task.run_spec, "data_producer", False) else rootish[group]}
        if function := own_function(task.run_spec):
            # A function has the number of the first task that called it.
            notes["function"] = self._functions.setdefault(function, self.numbers[task.key])
            keep_newest(self._functions)
        if task.worker_restrictions or task.host_restrictions or task.resource_restrictions:
            notes["on"] = [str(worker.name) for worker in scheduler.valid_workers(task) or scheduler.running]
        if annotations := task.annotations:
            if pin := annotations.get(PIN_ANNOTATION):
                notes["on"] = [pin]
            if "memory" in annotations and (declared := declared_bytes(str(annotations["memory"]))) is not None:
                notes["memory"] = declared
        return notes

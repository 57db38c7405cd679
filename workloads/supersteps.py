"""Sends a built-in workload's tasks to the cluster, a superstep at a time."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import dask
from dask.task_spec import List, Task, TaskRef
from distributed import Client, Future, wait

from dask_ballast.mapping.strategy import Demand, Table
from dask_ballast.monitor.messages import PIN_ANNOTATION, STEP_ANNOTATION


class Superstep:
    """Tasks that are submitted together. Each may name the worker that the placement must give it to."""

    def __init__(self, client: Client, number: int | None = None) -> None:
        self._client = client
        self._number = number
        self._token = secrets.token_hex(16)
        self._tasks: dict[Any, Task] = {}
        self._workers: dict[Any, str | None] = {}

    def add(self, name: str, worker: str | None, function: Callable[..., Any], *args: Any) -> TaskRef:
        """Arguments may be futures, what ``add`` returned, or lists of those."""
        key = (f"{name}-{self._token}", len(self._tasks))
        self._tasks[key] = Task(key, function, *map(_argument, args))
        self._workers[key] = worker
        return TaskRef(key)

    def submit(self, wanted: Sequence[TaskRef]) -> list[Future[Any]]:
        """Start the tasks. Results that are not ``wanted`` are released as soon as they have been used."""
        with dask.annotate(**{PIN_ANNOTATION: self._workers.get, STEP_ANNOTATION: self._number}):
            return list(self._client.get(self._tasks, [task.key for task in wanted], sync=False))


def _argument(value: Any) -> Any:
    if isinstance(value, list):
        return List(*map(_argument, value))
    return TaskRef(value.key) if isinstance(value, Future) else value


def finish(futures: Sequence[Future[Any]]) -> None:
    """Wait for results that stay on the workers, and raise the error of any that failed."""
    wait(futures)
    for future in futures:
        if future.status != "finished":
            future.result()


def bucket_table(client: Client, homes: Sequence[str], demand: Demand) -> Table | None:
    """Ask the placement where each home's buckets go in the next superstep."""
    assert client.scheduler
    table: Table | None = client.sync(client.scheduler.ballast_table, homes=list(homes), **asdict(demand))
    return table


def memory_limits(client: Client) -> dict[str, int]:
    """Each worker's limit by its name, in natural order of names. 0 means none."""
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    limits = {str(worker["name"]): worker["memory_limit"] or 0 for worker in workers}
    return {name: limits[name] for name in sorted(limits, key=lambda name: (len(name), name))}

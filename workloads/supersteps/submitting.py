"""Sends a built-in workload's tasks to the cluster, a superstep at a time."""

from __future__ import annotations

import pickle
import secrets
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import dask
from dask.task_spec import List, Task, TaskRef
from distributed import Client, Future

from dask_ballast.mapping.strategies.strategy import Demand
from dask_ballast.monitor.memory.cgroups import host_memory_bytes
from dask_ballast.monitor.messages import PIN_ANNOTATION, STEP_ANNOTATION
from dask_ballast.monitor.spans import SPAN
from dask_ballast.workloads.supersteps.parts import Held, Mapping


class Superstep:
    """Tasks that are submitted together. Each may name the worker that the placement must give it to."""

    def __init__(self, client: Client, number: int | None = None) -> None:
        self._client = client
        self._number = number
        self._token = secrets.token_hex(16)
        self._tasks: dict[Any, Task] = {}
        self._annotations: defaultdict[str, dict[Any, Any]] = defaultdict(dict)
        self._kept: list[Future[Any]] = []

    def keep(self, futures: list[Future[Any]]) -> list[Future[Any]]:
        """Hold the futures as long as this object lives, so that they exist when their dependents are submitted."""
        self._kept += futures
        return futures

    def add(self, name: str, worker: str | None, function: Callable[..., Any], *args: Any) -> Held:
        """Arguments may be futures, what ``add`` returned, or lists of those."""
        key = (f"{name}-{self._token}", len(self._tasks))
        self._tasks[key] = Task(key, function, *map(_argument, args))
        self._annotations[PIN_ANNOTATION][key] = worker
        return TaskRef(key)

    def annotate(self, task: TaskRef, name: str, value: Any) -> None:
        self._annotations[name][task.key] = value

    def submit(self, wanted: Sequence[TaskRef]) -> list[Future[Any]]:
        """Start the tasks. Results that are not ``wanted`` are released as soon as they have been used."""
        by_key = {name: values.get for name, values in self._annotations.items()}
        with dask.annotate(span=SPAN, **by_key, **{STEP_ANNOTATION: self._number}):
            return list(self._client.get(self._tasks, [task.key for task in wanted], sync=False))


class AtOnce(Superstep):
    """Runs each task in this process as it is added, and copies its result by pickling, as a transfer would."""

    def __init__(self) -> None:
        pass

    def add(self, name: str, worker: str | None, function: Callable[..., Any], *args: Any) -> Held:
        return pickle.loads(pickle.dumps(function(*args)))


def _argument(value: Any) -> Any:
    if isinstance(value, list):
        return List(*map(_argument, value))
    return TaskRef(value.key) if isinstance(value, Future) else value


def finish(futures: Sequence[Future[Any]]) -> None:
    """Wait for results that stay on the workers, and raise the error of any that failed."""
    for future in futures:
        future.exception()  # distributed.wait would go through the default client, which may be another
        if future.status != "finished":
            future.result()


def map_buckets(client: Client, homes: list[str], demand: Demand) -> Mapping:
    """Ask the placement where each home's buckets go in the next superstep."""
    assert client.scheduler
    return Mapping.of(client.sync(client.scheduler.ballast_table, homes=homes, **asdict(demand)), homes)


def memory_limits(client: Client) -> dict[str, int]:
    """Each worker's limit by its name, in natural order of names."""
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    limits = {str(worker["name"]): worker["memory_limit"] or host_memory_bytes() for worker in workers}
    return {name: limits[name] for name in sorted(limits, key=lambda name: (len(name), name))}

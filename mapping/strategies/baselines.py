"""The strategies that look at no metric."""

from __future__ import annotations

import random
from collections.abc import Sequence

from dask_ballast.mapping.strategies.strategy import BUCKETS, Demand, Strategy, Table, Task, Worker


class Dask(Strategy):
    """Dask decides."""

    name = "dask"
    learns = False

    def choose(self, task: Task, workers: Sequence[Worker]) -> str | None:
        return self.DASK


class Random(Strategy):
    """Any worker with a free slot."""

    name = "random"
    learns = False

    def __init__(self, seed: int = 0) -> None:
        self._seed = seed
        self._random = random.Random(seed)

    def choose(self, task: Task, workers: Sequence[Worker]) -> str | None:
        free = [worker.name for worker in workers if worker.free_slots > 0]
        return self._random.choice(free) if free else None

    def table(self, homes: Sequence[str], workers: Sequence[Worker], demand: Demand) -> Table:
        names = [worker.name for worker in workers]
        return {home: random.Random(f"{self._seed} {home}").choices(names, k=BUCKETS) for home in homes}


class RoundRobin(Strategy):
    """The next worker by name that has a free slot."""

    name = "round-robin"
    learns = False

    def __init__(self) -> None:
        self._last = ""

    def choose(self, task: Task, workers: Sequence[Worker]) -> str | None:
        free = [worker.name for worker in workers if worker.free_slots > 0]
        if not free:
            return None
        self._last = next((name for name in free if name > self._last), free[0])
        return self._last

    def table(self, homes: Sequence[str], workers: Sequence[Worker], demand: Demand) -> Table:
        return {
            home: [workers[(row * BUCKETS + bucket) % len(workers)].name for bucket in range(BUCKETS)]
            for row, home in enumerate(homes)
        }


class Location(Strategy):
    """The worker that holds most of the input."""

    name = "location"
    learns = False

    def choose(self, task: Task, workers: Sequence[Worker]) -> str | None:
        return self.DASK if task.home is None else queued_for(task.home, task, workers)

    def table(self, homes: Sequence[str], workers: Sequence[Worker], demand: Demand) -> Table:
        return {home: [home] * BUCKETS for home in homes}


def queued_for(name: str, task: Task, workers: Sequence[Worker]) -> str | None:
    """``name``, unless Dask's queuing would make the task wait for a slot there."""
    if task.root and not any(worker.name == name and worker.free_slots > 0 for worker in workers):
        return None
    return name

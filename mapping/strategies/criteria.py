"""Placement in proportion to a per-worker metric."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from operator import attrgetter

from dask_ballast.mapping.strategies.baselines import queued_for
from dask_ballast.mapping.strategies.buckets import apportion, assign, bucket_of, criteria_shares, normalised
from dask_ballast.mapping.strategies.strategy import Demand, Strategy, Table, Task, Worker

# After this long without a placement, a full worker counts as stuck, and is passed over until it has a slot.
_PATIENCE_SECONDS = 5.0


class Criteria(Strategy):
    """A strategy that shares the work in proportion to a metric of each worker.

    Parameters
    ----------
    metric
        A function of a ``Worker``. Workers with a greater value get more.
    name
        The name under which runs list it.

    Examples
    --------
    >>> idle_cpu = ballast.Criteria(lambda worker: 100 * worker.threads - worker.cpu_percent, name="idle-cpu")
    >>> idle_cpu.name
    'idle-cpu'
    """

    def __init__(self, metric: Callable[[Worker], float], name: str = "criteria") -> None:
        self._metric = metric
        self._name = name
        self._rows: Table = {}
        self._counts: dict[str, dict[str, int]] = {}
        # How many tasks without inputs each worker is owed.
        self._owed: defaultdict[str, float] = defaultdict(float)
        self._stuck: set[str] = set()

    @property
    def name(self) -> str:
        return self._name

    def choose(self, task: Task, workers: Sequence[Worker]) -> str | None:
        if task.home is not None:
            target = self._row(task.home, self._weights(workers))[bucket_of(task.key)]
            return queued_for(target, task, workers)
        free = [worker.name for worker in workers if worker.free_slots > 0]
        if not free:
            return None
        owed = self._owed
        if task.stalled_seconds > _PATIENCE_SECONDS:
            self._stuck = {worker.name for worker in workers}
        self._stuck.difference_update(free)
        moving = [worker for worker in workers if worker.name not in self._stuck]
        chosen = max(free, key=owed.__getitem__)
        # A worker that ran ahead of its share would accumulate results faster than their dependents consume them.
        if owed[chosen] < max(owed[worker.name] for worker in moving) - 1:
            return None
        weights = self._weights(moving)
        total = sum(weights.values())
        for name, weight in weights.items():
            owed[name] += weight / total
        owed[chosen] -= 1
        return chosen

    def shares(self, piece_bytes: int | None, workers: Sequence[Worker]) -> dict[str, float]:
        return self._weights(workers)

    def table(self, homes: Sequence[str], workers: Sequence[Worker], demand: Demand) -> Table:
        weights = self._weights(workers)
        return {home: self._row(home, weights) for home in homes}

    def _weights(self, workers: Sequence[Worker]) -> dict[str, float]:
        return normalised({worker.name: self._metric(worker) for worker in workers})

    def _row(self, home: str, weights: dict[str, float]) -> list[str]:
        counts = apportion(criteria_shares(home, weights))
        if counts != self._counts.get(home):
            self._counts[home] = counts
            self._rows[home] = assign(counts, self._rows.get(home))
        return self._rows[home]


class MaxMemory(Criteria):
    learns = False

    def __init__(self) -> None:
        super().__init__(attrgetter("memory_limit_bytes"), "max-memory")


class AvailableMemory(Criteria):
    def __init__(self) -> None:
        super().__init__(attrgetter("available_bytes"), "available-memory")

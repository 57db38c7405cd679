"""Finds workers among those offered to a strategy, which are sorted by name, without a pass over all of them."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter

from dask_ballast.mapping.strategies.strategy import Worker

by_name = attrgetter("name")


class Indexed(list[Worker]):
    """Workers whose owner keeps track of those that have a free slot."""

    def __init__(self, workers: Iterable[Worker], with_slots: Callable[[], Iterable[Worker]]) -> None:
        super().__init__(workers)
        self.with_slots = with_slots


def with_free_slots(workers: Sequence[Worker]) -> list[Worker]:
    if isinstance(workers, Indexed):
        return sorted(workers.with_slots(), key=by_name)
    return [worker for worker in workers if worker.free_slots > 0]


def named(workers: Sequence[Worker], names: Iterable[str]) -> list[Worker]:
    found = []
    for name in sorted(names):
        at = bisect_left(workers, name, key=by_name)
        if at < len(workers) and workers[at].name == name:
            found.append(workers[at])
    return found

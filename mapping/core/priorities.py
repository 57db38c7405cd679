"""Tracks user priorities, so that holding a task on the scheduler does not let a lower-priority task start first.

Dask sends most ready tasks to a worker at once, and the worker starts them in priority order. ``Placer`` may hold
such a task on the scheduler instead, so it must release the task when one of lower priority is about to start.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable


class Levels:
    """The user priorities of a set of tasks, with a cached minimum and maximum."""

    def __init__(self) -> None:
        self._by_item: dict[Hashable, float] = {}
        self._counts: Counter[float] = Counter()
        self._bounds: tuple[float, float] | None = None

    def add(self, item: Hashable, level: float) -> None:
        self.discard(item)
        self._by_item[item] = level
        self._counts[level] += 1
        if self._bounds:
            self._bounds = (min(self._bounds[0], level), max(self._bounds[1], level))

    def discard(self, item: Hashable) -> None:
        if (level := self._by_item.pop(item, None)) is None:
            return
        self._counts[level] -= 1
        if not self._counts[level]:
            del self._counts[level]
            self._bounds = None if self._bounds and level in self._bounds else self._bounds

    def any_below(self, level: float) -> bool:
        return bool(self._by_item) and self._range()[0] < level

    def any_above(self, level: float) -> bool:
        return bool(self._by_item) and self._range()[1] > level

    def outranks(self, others: Levels) -> bool:
        return bool(self._by_item) and others.any_below(self._range()[1])

    def _range(self) -> tuple[float, float]:
        self._bounds = self._bounds or (min(self._counts), max(self._counts))
        return self._bounds

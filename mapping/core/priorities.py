"""Keeps the user's priorities, though tasks wait on the scheduler that Dask would have sent to a worker at once.

A worker starts what it has in order of priority. So such a task must not wait while a lower one is on its way there.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable


class Levels:
    """The user's priorities of some tasks."""

    def __init__(self) -> None:
        self._of: dict[Hashable, float] = {}
        self._counts: Counter[float] = Counter()
        self._bounds: tuple[float, float] | None = None

    def add(self, item: Hashable, level: float) -> None:
        self.discard(item)
        self._of[item] = level
        self._counts[level] += 1
        if self._bounds:
            self._bounds = (min(self._bounds[0], level), max(self._bounds[1], level))

    def discard(self, item: Hashable) -> None:
        if (level := self._of.pop(item, None)) is None:
            return
        self._counts[level] -= 1
        if not self._counts[level]:
            del self._counts[level]
            self._bounds = None if self._bounds and level in self._bounds else self._bounds

    def any_below(self, level: float) -> bool:
        return bool(self._of) and self._range()[0] < level

    def any_above(self, level: float) -> bool:
        return bool(self._of) and self._range()[1] > level

    def outranks(self, others: Levels) -> bool:
        return bool(self._of) and others.any_below(self._range()[1])

    def _range(self) -> tuple[float, float]:
        self._bounds = self._bounds or (min(self._counts), max(self._counts))
        return self._bounds

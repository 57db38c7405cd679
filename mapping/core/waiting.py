"""The queue of tasks held on the scheduler. Similar tasks are grouped, and only each group's first is retried."""

from __future__ import annotations

import heapq
import itertools
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

from dask_ballast.mapping.strategies.strategy import Reason

T = TypeVar("T", bound=Hashable)
_Entry = tuple[Any, int, T]


class WaitingTasks(Generic[T]):
    """A priority queue per group, and one over the groups' heads. Removal is lazy in both."""

    def __init__(self) -> None:
        self._groups: dict[Hashable, list[_Entry[T]]] = {}
        self._heads: list[tuple[Any, int, Hashable]] = []
        # The serial of the entry in ``_heads`` that stands for each group.
        self._listed: dict[Hashable, int] = {}
        self._serials: dict[T, int] = {}
        self._counter = itertools.count()
        self._group_of: dict[T, Hashable] = {}
        self._sizes: Counter[Hashable] = Counter()
        self._reasons: dict[Hashable, Reason] = {}

    def __len__(self) -> int:
        return len(self._serials)

    def summary(self) -> list[tuple[T, int, Reason]]:
        """Each group's first task, its size, and why that task last had to wait."""
        heads = [(self._head(group), group) for group in list(self._groups)]
        return [(head[2], self._sizes[group], self._reasons.get(group, Reason.BUSY)) for head, group in heads if head]

    def note(self, item: T, reason: Reason) -> None:
        if reason != Reason.QUEUE and item in self._group_of:
            self._reasons[self._group_of[item]] = reason

    def add(self, item: T, group: Hashable, priority: Any) -> None:
        self.discard(item)
        self._group_of[item] = group
        self._sizes[group] += 1
        serial = self._serials[item] = next(self._counter)
        entries = self._groups.setdefault(group, [])
        heapq.heappush(entries, (priority, serial, item))
        if entries[0][1] == serial:
            self._list(group, priority)

    def discard(self, item: T) -> None:
        if self._serials.pop(item, None) is None:
            return
        self._sizes[group := self._group_of.pop(item)] -= 1
        if not self._sizes[group]:
            del self._sizes[group]
            self._reasons.pop(group, None)
        if not self._serials:
            self._groups.clear()
            self._heads.clear()
            self._listed.clear()

    def has_before(self, group: Hashable, priority: Any) -> bool:
        head = self._head(group)
        return head is not None and head[0] < priority

    def offer(self, take: Callable[[T], bool], should_continue: Callable[[], bool], look_past: int) -> None:
        """Offer each group's first task, in priority order, until ``look_past`` groups have been skipped.

        ``take`` either discards the task and returns True, or returns False to skip the task's group.
        """
        skipped: list[Hashable] = []
        try:
            while self._heads and len(skipped) < look_past and should_continue():
                priority, serial, group = heapq.heappop(self._heads)
                if self._listed.get(group) != serial or (head := self._head(group)) is None:
                    continue
                skipped.append(group)
                if head[0] != priority or take(head[2]):
                    self._relist(skipped.pop())
        finally:
            for group in skipped:
                self._relist(group)

    def _relist(self, group: Hashable) -> None:
        if head := self._head(group):
            self._list(group, head[0])

    def _list(self, group: Hashable, priority: Any) -> None:
        serial = self._listed[group] = next(self._counter)
        heapq.heappush(self._heads, (priority, serial, group))

    def _head(self, group: Hashable) -> _Entry[T] | None:
        entries = self._groups.get(group)
        while entries and self._serials.get(entries[0][2]) != entries[0][1]:
            heapq.heappop(entries)
        if entries:
            return entries[0]
        self._groups.pop(group, None)
        self._listed.pop(group, None)
        return None

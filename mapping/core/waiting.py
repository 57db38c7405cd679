"""The tasks that wait, grouped so that one refusal speaks for all that are alike."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

T = TypeVar("T", bound=Hashable)
_Entry = tuple[Any, int, T]
# WaitingTasks looked past after a task ends, and on the timer. The bound keeps a decision's cost level.
REFUSALS, REFUSALS_ON_TIMER = 32, 1000
# Inputs of this share of their home's limit hold back new root tasks there while their task waits.
BACKLOG_SHARE = 0.005


class WaitingTasks(Generic[T]):
    """A priority queue per lane, and one over the lanes' heads. Removal is lazy in both."""

    def __init__(self) -> None:
        self._lanes: dict[Hashable, list[_Entry[T]]] = {}
        self._heads: list[tuple[Any, int, Hashable]] = []
        # The serial of the entry in ``_heads`` that stands for each lane.
        self._listed: dict[Hashable, int] = {}
        self._serials: dict[T, int] = {}
        self._counter = itertools.count()

    def __len__(self) -> int:
        return len(self._serials)

    def items(self) -> list[T]:
        return list(self._serials)

    def add(self, item: T, lane: Hashable, priority: Any) -> None:
        serial = self._serials[item] = next(self._counter)
        entries = self._lanes.setdefault(lane, [])
        heapq.heappush(entries, (priority, serial, item))
        if entries[0][1] == serial:
            self._list(lane, priority)

    def discard(self, item: T) -> None:
        self._serials.pop(item, None)
        if not self._serials:
            self._lanes.clear()
            self._heads.clear()
            self._listed.clear()

    def has_before(self, lane: Hashable, priority: Any) -> bool:
        head = self._head(lane)
        return head is not None and head[0] < priority

    def offer(self, take: Callable[[T], bool], go_on: Callable[[], bool], refusals: int) -> None:
        """Offer heads in order of priority. ``take`` discards the item and says True, or refuses its lane."""
        refused: list[Hashable] = []
        try:
            while self._heads and len(refused) < refusals and go_on():
                priority, serial, lane = heapq.heappop(self._heads)
                if self._listed.get(lane) != serial or (head := self._head(lane)) is None:
                    continue
                refused.append(lane)
                if head[0] != priority or take(head[2]):
                    self._relist(refused.pop())
        finally:
            for lane in refused:
                self._relist(lane)

    def _relist(self, lane: Hashable) -> None:
        if head := self._head(lane):
            self._list(lane, head[0])

    def _list(self, lane: Hashable, priority: Any) -> None:
        serial = self._listed[lane] = next(self._counter)
        heapq.heappush(self._heads, (priority, serial, lane))

    def _head(self, lane: Hashable) -> _Entry[T] | None:
        entries = self._lanes.get(lane)
        while entries and self._serials.get(entries[0][2]) != entries[0][1]:
            heapq.heappop(entries)
        if entries:
            return entries[0]
        self._lanes.pop(lane, None)
        self._listed.pop(lane, None)
        return None

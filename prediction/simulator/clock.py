"""The simulator's event queue, and its resources: shared ones such as cores and links, and serial ones."""

from __future__ import annotations

import heapq
import itertools
from collections import deque
from collections.abc import Callable
from typing import Any

Call = Callable[..., None]
# Called as ``spend(seconds, then, *args)``.
Spend = Callable[..., None]


class Clock:
    def __init__(self) -> None:
        self.now = 0.0
        self._events: list[tuple[float, int, Call, tuple[Any, ...]]] = []
        self._serials = itertools.count()

    def __len__(self) -> int:
        return len(self._events)

    def after(self, seconds: float, then: Call, *args: Any) -> None:
        heapq.heappush(self._events, (self.now + seconds, next(self._serials), then, args))

    def stop(self) -> None:
        self._events.clear()

    def run(self) -> None:
        events = self._events
        while events:
            self.now, _, then, args = heapq.heappop(events)
            then(*args)


class Shared:
    """Cores, a link or a GIL: its users get equal shares, and none more than one unit."""

    def __init__(self, clock: Clock, capacity: float) -> None:
        self._clock, self._capacity = clock, capacity
        # Virtual time: the service that a user present from the start would have had. Users end at values of it.
        self._served = self._served_at = 0.0
        self._users: list[tuple[float, int, Call, tuple[Any, ...]]] = []
        self._version = 0

    def spend(self, seconds: float, then: Call, *args: Any) -> None:
        if self._users:
            self._served += (self._clock.now - self._served_at) * self._rate()
        heapq.heappush(self._users, (self._served + seconds, self._version, then, args))
        self._plan()

    def _rate(self) -> float:
        return min(1.0, self._capacity / len(self._users))

    def _plan(self) -> None:
        self._served_at = self._clock.now
        self._version += 1
        if self._users:
            self._clock.after(max(0.0, self._users[0][0] - self._served) / self._rate(), self._end, self._version)

    def _end(self, version: int) -> None:
        if version == self._version:
            self._served, _, then, args = heapq.heappop(self._users)
            self._plan()
            then(*args)


class Serial:
    """A process with one thread: it does one thing at a time."""

    def __init__(self, spend: Spend) -> None:
        self._spend = spend
        self._waiting: deque[tuple[float, Call, tuple[Any, ...]]] = deque()

    def spend(self, seconds: float, then: Call, *args: Any) -> None:
        self._waiting.append((seconds, then, args))
        if len(self._waiting) == 1:
            self._spend(seconds, self._end)

    def _end(self) -> None:
        _, then, args = self._waiting.popleft()
        if self._waiting:
            self._spend(self._waiting[0][0], self._end)
        then(*args)


def after_all(count: int, then: Call, *args: Any) -> Call:
    """A function whose ``count``-th call calls ``then``."""
    calls = itertools.count(1)

    def one() -> None:
        if next(calls) == count:
            then(*args)

    return one

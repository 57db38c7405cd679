"""Keeps a worker from spilling the inputs of running tasks. The tasks reference them, so that would free nothing."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Any

from dask_ballast.monitor.patches import Patches

# After this many failed evictions in a row, the disk is assumed to be full.
_MOST_FAILURES = 3


class Eviction:
    def __init__(self, data: Any, in_use: Callable[[], Collection[Any]]) -> None:
        """``data`` is the worker's spill buffer, and ``in_use`` gives the keys of the running tasks' inputs."""
        self._data, self._in_use = data, in_use
        self._kept: Collection[Any] = ()

    def wrap(self, patches: Patches) -> None:
        patches.wrap(self._data, "evict", self._spill_one)
        if hasattr(self._data.fast, "order"):  # zict's LRU, through which all of Dask's spilling goes
            patches.wrap(self._data.fast, "evict", self._evict)

    @contextmanager
    def keeping(self, keys: Collection[Any]) -> Iterator[None]:
        """Also protect these keys from spilling, inside the block."""
        self._kept = keys
        try:
            yield
        finally:
            self._kept = ()

    def _spill_one(self, evict: Callable[[], int]) -> int:
        """Spill one result and return its size, or -1 if none could be spilled."""
        with suppress(KeyError):
            for _ in range(_MOST_FAILURES):
                if (weight := evict()) >= 0:
                    return weight
        return -1

    def _evict(self, evict: Callable[[Any], Any], *chosen: Any) -> Any:
        key = chosen[0] if chosen else self._victim()
        try:
            return evict(key)
        except Exception:
            self._data.fast.get(key)  # a read moves the key to the end of the LRU order
            raise

    def _victim(self) -> Any:
        """The next evictable key in Dask's LRU order. Raises KeyError if there is none, as an empty buffer does."""
        fast, in_use = self._data.fast, self._in_use()
        with fast.lock:
            for key in chain(fast.heavy, fast.order):
                if key not in in_use and key not in self._kept:
                    return key
        raise KeyError("every result is in use")

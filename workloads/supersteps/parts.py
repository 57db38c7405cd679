"""The types with which a workload describes its supersteps, shared by the engine and the simulator."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dask_ballast.mapping.strategies.strategy import BUCKETS, Table

# A handle to a task's result: a future, a reference to a task not yet submitted, or a simulated task.
Held = Any


class Part(NamedTuple):
    """What one worker computes in one phase. An input that lies on another worker is sent by that one."""

    phase: str
    worker: int
    # Each is a result, a list of results, or None.
    inputs: tuple[Held, ...] = ()
    pinned: bool = True

    def on(self, names: Sequence[str]) -> str | None:
        """The worker to pin the task to, or None to leave the choice to the strategy."""
        return names[self.worker] if self.pinned else None


@dataclass(frozen=True)
class Mapping:
    """The strategy's assignment of work for one superstep. Each home's work is divided into ``BUCKETS`` buckets."""

    # The number of the worker for each home's buckets.
    table: NDArray[np.uint16]
    # False where the strategy has no table: work is cut by home, and the strategy places those tasks.
    pinned: bool

    @staticmethod
    def of(table: Table | None, homes: Sequence[str]) -> Mapping:
        if table is None:
            return Mapping(at_home(len(homes)), pinned=False)
        # A worker that joined after loading is not set up for the workload, so its buckets stay at home.
        number = {name: index for index, name in enumerate(homes)}
        rows = [[number.get(name, own) for name in table[home]] for own, home in enumerate(homes)]
        return Mapping(np.array(rows, np.uint16), pinned=True)


def window_bytes(limit_bytes: int, parts: int) -> int:
    """The flow-control window: the unread bytes that one part may send to a worker with this memory limit.

    A single message may exceed it.
    """
    return max(2**18, min(limit_bytes // 32, 2**26) // max(1, parts - 1))


def at_home(workers: int) -> NDArray[np.uint16]:
    """The table that leaves every bucket on its home."""
    return np.repeat(np.arange(workers, dtype=np.uint16)[:, None], BUCKETS, axis=1)


def by_pair(table: NDArray[Any], weights: NDArray[Any], origins: NDArray[Any] | None = None) -> NDArray[Any]:
    """The buckets' weights, summed by home (or by their worker in ``origins``) and by their worker in ``table``."""
    count = len(table)
    rows = np.arange(count)[:, None] if origins is None else origins.astype(np.int64)
    return np.bincount((rows * count + table).ravel(), weights.ravel(), count * count).reshape(count, count)

"""The terms in which a workload describes its supersteps, to the engine and to the simulator alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dask_ballast.mapping.strategies.strategy import BUCKETS, Table

# A result on the cluster, real or simulated, or that of a part of the superstep that is being built.
Held = Any


class Part(NamedTuple):
    """What one worker computes in one phase. An input that lies on another worker is sent by that one."""

    phase: str
    worker: int
    # Each is a result, a list of results, or None.
    inputs: tuple[Held, ...] = ()
    # The worker that its result is cut out for, if it is for one.
    to: int = -1
    pinned: bool = True

    def on(self, names: Sequence[str]) -> str | None:
        """None leaves the choice to the strategy."""
        return names[self.worker] if self.pinned else None


# The engine gives a part its function, and a forecast gives it its cost.
AddPart = Callable[[Part], Held]


@dataclass(frozen=True)
class Mapping:
    """The strategy's answer for one superstep."""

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
    """What one part may have sent to a worker with this limit, and not yet seen taken. One message may exceed it."""
    return max(2**18, min(limit_bytes // 32, 2**26) // max(1, parts - 1))


def at_home(workers: int) -> NDArray[np.uint16]:
    return np.repeat(np.arange(workers, dtype=np.uint16)[:, None], BUCKETS, axis=1)


def by_pair(table: NDArray[Any], weights: NDArray[Any], origins: NDArray[Any] | None = None) -> NDArray[Any]:
    """The buckets' weights, summed by home (or by their worker in ``origins``) and by their worker in ``table``."""
    count = len(table)
    rows = np.arange(count)[:, None] if origins is None else origins.astype(np.int64)
    return np.bincount((rows * count + table).ravel(), weights.ravel(), count * count).reshape(count, count)


def senders(pairs: NDArray[Any]) -> dict[int, list[int]]:
    """For each worker to which ``by_pair`` gives anything, those that it comes from."""
    return {to: np.flatnonzero(pairs[:, to]).tolist() for to in np.flatnonzero(pairs.any(axis=0)).tolist()}

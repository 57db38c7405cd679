"""Strategies by name: the built-in ones, and those of the entry point group."""

from __future__ import annotations

from collections.abc import Callable
from importlib.metadata import entry_points

from dask_ballast.mapping.strategies.adaptive import Adaptive
from dask_ballast.mapping.strategies.baselines import Dask, Location, Random, RoundRobin
from dask_ballast.mapping.strategies.criteria import AvailableMemory, MaxMemory
from dask_ballast.mapping.strategies.strategy import Strategy
from dask_ballast.store.errors import BallastError, unknown

ENTRY_POINT_GROUP = "dask_ballast.strategies"

BUILT_IN: dict[str, Callable[[], Strategy]] = {
    "dask": Dask,
    "random": Random,
    "round-robin": RoundRobin,
    "location": Location,
    "max-memory": MaxMemory,
    "available-memory": AvailableMemory,
    "adaptive": Adaptive,
}


def resolve(strategy: str | Strategy, seed: int = 0) -> Strategy:
    if isinstance(strategy, Strategy):
        return strategy
    if not isinstance(strategy, str):
        raise BallastError(f"a strategy is a name or an instance of a ballast.Strategy subclass, not {strategy!r}")
    if strategy in BUILT_IN:
        return Random(seed) if strategy == "random" else BUILT_IN[strategy]()
    installed = entry_points(group=ENTRY_POINT_GROUP)
    if strategy not in installed.names:
        raise BallastError(unknown("strategy", strategy, [*BUILT_IN, *installed.names]))
    try:
        made = installed[strategy].load()()
    except Exception as error:
        raise BallastError(f"strategy {strategy!r} ({installed[strategy].value}) does not load: {error!r}") from error
    return resolve(made)

"""The prices of a core-hour and a GB-hour, from the configuration or fitted to a file of machine types."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any, NamedTuple

import dask.config

from dask_ballast.analysis.usage.accounting import HOUR
from dask_ballast.store.errors import BallastError

GB = 1e9


class Prices(NamedTuple):
    core_hour: float
    gb_hour: float

    def cost(self, core_seconds: Any, byte_seconds: Any) -> Any:
        return (core_seconds * self.core_hour + byte_seconds / GB * self.gb_hour) / HOUR


def prices(machines: str | Path | None = None) -> Prices | None:
    """The prices from this file of machine types, or else from Dask's configuration. None if neither is given."""
    given = [_price(name) for name in ("core-hour", "gb-hour")]
    if not machines and given != [None, None]:
        return Prices(given[0] or 0.0, given[1] or 0.0)
    path = machines or dask.config.get("ballast.prices.machines", None)
    return _fitted(Path(path).expanduser()) if path else None


def _price(name: str) -> float | None:
    value = dask.config.get(f"ballast.prices.{name}", None)
    if value is not None and not (isinstance(value, int | float) and math.isfinite(value) and value >= 0):
        raise BallastError(f"ballast.prices.{name}: is {value!r}; give a number, such as 0.04")
    return None if value is None else float(value)


def _fitted(path: Path) -> Prices:
    """Fit both prices to the machine types by non-negative least squares.

    If all types have about the same memory per core, the price is split equally between cores and memory.
    """
    import numpy as np
    from scipy.optimize import nnls

    from dask_ballast.analysis.usage.machines import read_machines

    sizes = np.array(
        [
            [machine.cores / machine.price, machine.memory_bytes / GB / machine.price]
            for machine in read_machines(path)
            if machine.price
        ]
    )
    if not len(sizes):
        return Prices(0.0, 0.0)
    if np.ptp(np.log(sizes[:, 0] / sizes[:, 1])) < 0.1:
        return Prices(*map(float, 0.5 / sizes.mean(axis=0)))
    return Prices(*map(float, nnls(sizes, np.ones(len(sizes)))[0]))

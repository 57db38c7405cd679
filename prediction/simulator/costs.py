"""What a cluster charges beyond the tasks' own time, as ``ballast calibrate`` stores it."""

from __future__ import annotations

import json
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from dask_ballast.store.errors import BallastError
from dask_ballast.store.schema import CALIBRATION

_FORMAT = 1


@dataclass(frozen=True)
class Costs:
    """In seconds. The defaults are those of a local cluster on the machine of ``docs/benchmarks.md``."""

    # CPU for each task: to build and unpack its part of a graph, to schedule it, and on its worker.
    graph_seconds: float = 1.6e-4
    scheduler_seconds: float = 1.4e-3
    worker_seconds: float = 1.8e-3
    # From a task's end to the start of one that needs it, beyond that CPU.
    message_seconds: float = 2e-3
    # For a worker to fetch a result of no size.
    fetch_seconds: float = 3e-3
    # For a message between the parts of a round, at both ends together.
    letter_seconds: float = 2.5e-4
    # For a task on each worker as the client sees it, and BSP's g, a byte from worker to worker.
    barrier_seconds: float = 2.4e-2
    byte_seconds: float = 1e-9
    # For a byte written by spilling, and for one read back.
    spill_seconds: float = 2e-9
    unspill_seconds: float = 8e-10
    # CPU for a byte that overflows, beyond what it takes in memory.
    overflow_seconds: float = 3e-10
    # CPU that an idle, recorded worker takes in each second.
    idle_seconds: float = 0.05
    # The share by which CPU time grows, for each doubling of the threads that compute on one core.
    crowding: float = 0.0

    def with_overhead(self, factor: float) -> Costs:
        """With that many times the cost of each task, message and barrier."""
        names = [
            f"{part}_seconds" for part in ("graph", "scheduler", "worker", "message", "fetch", "letter", "barrier")
        ]
        return replace(self, **{name: getattr(self, name) * factor for name in names})


def read_calibration(store: Path) -> dict[str, Any]:
    """Empty if the store has none."""
    path = store / CALIBRATION
    if not path.exists():
        return {}
    try:
        stored: dict[str, Any] = json.loads(path.read_text("utf-8"))
        newer = stored["format"] > _FORMAT
        if not newer and not all(0 <= value < math.inf for value in vars(costs_of(stored)).values()):
            raise ValueError
    except (OSError, ValueError, KeyError, TypeError):
        raise BallastError(f"{path}: is damaged; delete it, and run 'ballast calibrate' again") from None
    if newer:
        raise BallastError(f"{path}: has format {stored['format']}; upgrade dask-ballast")
    return stored


def write_calibration(store: Path, **parts: Any) -> dict[str, Any]:
    """Parts that are not given stay as they were."""
    stored = read_calibration(store) | parts | {"format": _FORMAT}
    draft = store / f"{CALIBRATION}.new"
    try:
        store.mkdir(parents=True, exist_ok=True)
        draft.write_text(json.dumps(stored, indent=2), "utf-8")
        draft.replace(store / CALIBRATION)
    except OSError as error:
        raise BallastError(f"{store}: cannot be written ({error.strerror}); choose another store") from None
    return stored


def costs_of(calibration: Mapping[str, Any]) -> Costs:
    measured = calibration.get("costs", {})
    return Costs(**{each.name: measured[each.name]["median"] for each in fields(Costs) if each.name in measured})


def spread_of(values: Sequence[float]) -> dict[str, float]:
    return {"median": statistics.median(values), "low": min(values), "high": max(values)}

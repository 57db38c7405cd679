"""What a cluster charges beyond the tasks' own time, as ``ballast calibrate`` stores it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any


@dataclass(frozen=True)
class Costs:
    """In seconds. The defaults are those of a local cluster on the machine of ``docs/benchmarks.md``."""

    # CPU for each task: to build and unpack its part of a graph, to schedule it, and on its worker.
    graph_seconds: float = 1.3e-4
    scheduler_seconds: float = 1.6e-3
    worker_seconds: float = 2.7e-3
    # From a task's end to the start of one that needs it, beyond that CPU.
    message_seconds: float = 1e-3
    # For a worker to fetch a result of no size.
    fetch_seconds: float = 2e-3
    # For a message between the parts of a round, at both ends together.
    letter_seconds: float = 5.5e-4
    # For a task on each worker as the client sees it, and BSP's g, a byte from worker to worker.
    barrier_seconds: float = 2.4e-2
    byte_seconds: float = 3e-10
    # For a byte written by spilling, and for one read back.
    spill_seconds: float = 4e-10
    unspill_seconds: float = 6e-10
    # CPU for a byte that overflows, beyond what it takes in memory.
    overflow_seconds: float = 3e-10
    # CPU that an idle, recorded worker takes in each second.
    idle_seconds: float = 0.05


def costs_of(calibration: Mapping[str, Any]) -> Costs:
    measured = calibration.get("costs", {})
    return Costs(**{each.name: measured[each.name]["median"] for each in fields(Costs) if each.name in measured})

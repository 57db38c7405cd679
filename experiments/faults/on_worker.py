"""What a planned fault does on its worker. It is kept apart so that workers import nothing else for it."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import psutil
from distributed import Worker
from distributed.core import Status

from dask_ballast.monitor.patches import Patches
from dask_ballast.workloads import upkeep

_patches: defaultdict[tuple[str, str], Patches] = defaultdict(Patches)


def kill(dask_worker: Worker) -> None:
    # After this call has been answered.
    dask_worker.loop.call_later(0.002, psutil.Process().kill)


def pause(paused: bool, dask_worker: Worker) -> None:
    """As for lack of memory: it starts no task, and still serves its results."""
    patches = _afresh(dask_worker, "pause")
    (upkeep.paused.add if paused else upkeep.paused.discard)(dask_worker.id)
    if paused:
        # Dask's monitor would resume it at once.
        patches.wrap(dask_worker.memory_manager, "_maybe_pause_or_unpause", lambda *_: None)
    dask_worker.status = Status.paused if paused else Status.running


def slow(factor: float, dask_worker: Worker) -> None:
    """Each task that starts from now on takes ``factor`` times as long."""
    patches = _afresh(dask_worker, "slow")
    upkeep.slowed.pop(dask_worker.id, None)
    if factor > 1:
        upkeep.slowed[dask_worker.id] = factor
        patches.wrap(
            dask_worker.executors["default"], "submit", lambda submit, *call: submit(_stretched, factor, *call)
        )


def _afresh(worker: Worker, fault: str) -> Patches:
    patches = _patches[worker.id, fault]
    patches.undo()
    return patches


def _stretched(factor: float, function: Callable[..., Any], *args: Any) -> Any:
    began = time.perf_counter()
    upkeep.paced.itself = False
    result = function(*args)
    if not upkeep.paced.itself:
        time.sleep((factor - 1) * (time.perf_counter() - began))
    return result

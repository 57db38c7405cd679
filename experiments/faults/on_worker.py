"""The functions that inject a fault on a worker. A separate module, so that workers import little for them."""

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
    # Delayed, so that this call can return first.
    dask_worker.loop.call_later(0.002, psutil.Process().kill)


def pause(paused: bool, dask_worker: Worker) -> None:
    """Pause or resume the worker as Dask does for memory: it starts no task, but still serves its results."""
    patches = _reset_patches(dask_worker, "pause")
    (upkeep.paused.add if paused else upkeep.paused.discard)(dask_worker.id)
    if paused:
        # Dask's monitor would resume it at once.
        patches.wrap(dask_worker.memory_manager, "_maybe_pause_or_unpause", lambda *_: None)
    dask_worker.status = Status.paused if paused else Status.running


def slow(factor: float, dask_worker: Worker) -> None:
    """Each task that starts from now on takes ``factor`` times as long."""
    patches = _reset_patches(dask_worker, "slow")
    upkeep.slowed.pop(dask_worker.id, None)
    if factor > 1:
        upkeep.slowed[dask_worker.id] = factor
        patches.wrap(
            dask_worker.executors["default"], "submit", lambda submit, *call: submit(_run_slowed, factor, *call)
        )


def _reset_patches(worker: Worker, fault: str) -> Patches:
    patches = _patches[worker.id, fault]
    patches.undo()
    return patches


def _run_slowed(factor: float, function: Callable[..., Any], *args: Any) -> Any:
    began = time.perf_counter()
    upkeep.paced.itself = False
    result = function(*args)
    if not upkeep.paced.itself:
        time.sleep((factor - 1) * (time.perf_counter() - began))
    return result

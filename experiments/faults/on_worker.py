"""What a planned fault does on its worker. It is kept apart so that workers import nothing else for it."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import psutil
from distributed import Worker
from distributed.core import Status


def kill(dask_worker: Worker) -> None:
    # After this call has been answered.
    dask_worker.loop.call_later(0.002, psutil.Process().kill)


def pause(paused: bool, dask_worker: Worker) -> None:
    """As for lack of memory: it starts no task, and still serves its results."""
    manager = dask_worker.memory_manager
    if paused:
        # Dask's monitor would resume it at once.
        vars(manager)["_maybe_pause_or_unpause"] = lambda *_: None
    else:
        vars(manager).pop("_maybe_pause_or_unpause", None)
    dask_worker.status = Status.paused if paused else Status.running


def slow(factor: float, dask_worker: Worker) -> None:
    """Each task that starts from now on takes ``factor`` times as long."""
    executor: Any = dask_worker.executors["default"]
    vars(executor).pop("submit", None)
    if factor > 1:
        vars(executor)["submit"] = partial(executor.submit, _stretched, factor)


def _stretched(factor: float, function: Callable[..., Any], *args: Any) -> Any:
    began = time.perf_counter()
    result = function(*args)
    time.sleep((factor - 1) * (time.perf_counter() - began))
    return result

"""Results that lie on a GPU, as dask-cuda's workers hold them. Dask counts their size, and they take no host memory."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from distributed import Worker
from distributed.protocol.cuda import cuda_serialize


def on_device(worker: Worker) -> Collection[Any]:
    """The keys of the worker's results that are on a GPU."""
    return getattr(worker.data, "device", ())


def device_bytes(worker: Worker) -> int:
    tasks = worker.state.tasks
    return sum([tasks[key].nbytes or 0 for key in list(on_device(worker)) if key in tasks])


def goes_to_device(worker: Worker, value: object) -> bool:
    """Whether the worker will keep this result, which is not stored yet, on a GPU."""
    if not hasattr(worker.data, "device"):
        return False
    try:
        return hasattr(type(value), "__cuda_array_interface__") or bool(cuda_serialize.dispatch(type(value)))
    except TypeError:  # no such serializer is registered
        return False

"""Patches Dask's spilling, so that large results are not compressed and flattened buffers cannot crash Python."""

from __future__ import annotations

import sys
from importlib import import_module
from pickle import PickleBuffer
from typing import Any

import distributed.utils
from distributed.sizeof import safe_sizeof
from distributed.spill import Slow

from dask_ballast.mapping.guard.worker_memory import WorkerMemory
from dask_ballast.monitor.patches import Patches

# Reading a compressed result back takes three times its size, so one over this share of the limit is left as it is.
_LARGE_SHARE = 1 / 16


class Spilling:
    def __init__(self, memory: WorkerMemory) -> None:
        self._memory, self._large = memory, False

    def wrap(self, patches: Patches) -> None:
        # ``distributed.protocol.serialize`` as an attribute is a function, which hides the module.
        patches.wrap(import_module("distributed.protocol.serialize"), "maybe_compress", self._compress)
        patches.wrap(Slow, "__setitem__", self._write)
        patches.attribute(distributed.utils, "PickleBuffer", _Flattening)

    def _write(self, write: Any, disk: Slow, key: Any, value: object) -> None:
        self._large = safe_sizeof(value) > _LARGE_SHARE * self._memory.limit_bytes
        try:
            write(disk, key, value)
        finally:
            self._large = False

    def _compress(self, compress: Any, payload: Any, **options: Any) -> Any:
        return (None, payload) if self._large else compress(payload, **options)


class _Flattening:
    """Replaces ``PickleBuffer`` where Dask flattens a memoryview.

    ``PickleBuffer`` exports the view, and Python before 3.13 crashes if it collects an exported view in a cycle.
    """

    def __init__(self, view: memoryview) -> None:
        self._view = view

    def raw(self) -> memoryview:
        if self._view.c_contiguous:
            return self._view.cast("B")
        # The garbage collector does not traverse a NumPy array, so it treats the view as reachable.
        flat, numpy = PickleBuffer(self._view).raw(), sys.modules.get("numpy")
        return memoryview(numpy.frombuffer(flat, "u1")) if numpy else flat

"""Has native libraries map now what they would otherwise map in the middle of a task, where it might be refused."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from dask_ballast.mapping.memory import NEAR_CEILING_BYTES
from dask_ballast.monitor.patches import Patches
from dask_ballast.monitor.system import read_proc

_ARROW_POOL = "ARROW_DEFAULT_MEMORY_POOL"


class Reserves:
    def __init__(self, threads: int, patches: Patches) -> None:
        self._threads, self._patches = threads, patches
        self._seen = (0, False)
        self._arrow_pool: Any = None
        self._blas: set[str] = set()

    def are_due(self, room_bytes: int) -> bool:
        """Whether something has been imported, or the ceiling has come near."""
        before, self._seen = self._seen, (len(sys.modules), self._seen[1] or room_bytes < NEAR_CEILING_BYTES)
        return self._seen != before

    def missing(self) -> list[Callable[[], None]]:
        """What must be done with the backstop lifted. Most imports leave nothing."""
        steps: list[Callable[[], None]] = []
        arrow = sys.modules.get("pyarrow")
        if self._seen[1] and not arrow and _ARROW_POOL not in os.environ:
            self._patches.item(os.environ, _ARROW_POOL, "system")
        if self._seen[1] and self._arrow_pool is None and hasattr(arrow, "set_memory_pool"):
            steps.append(partial(self._use_system_pool, arrow))
        paths = {line.split(maxsplit=5)[-1] for line in read_proc("maps").splitlines() if b"openblas" in line}
        return steps + [partial(self._map_buffers, path) for path in set(map(os.fsdecode, paths)) - self._blas]

    def close(self) -> None:
        if self._arrow_pool is not None:
            sys.modules["pyarrow"].set_memory_pool(self._arrow_pool)

    def _map_buffers(self, path: str) -> None:
        """OpenBLAS ends the process if it is refused a buffer. It keeps those that it has, one for each caller."""
        self._blas.add(path)
        with suppress(OSError, AttributeError):
            blas = ctypes.PyDLL(path)  # keeps the GIL, and so the tasks from allocating meanwhile
            blas.blas_memory_alloc.restype, blas.blas_memory_free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
            for buffer in [blas.blas_memory_alloc(0) for _ in range(min(self._threads + 1, 32))]:
                blas.blas_memory_free(buffer)

    def _use_system_pool(self, arrow: Any) -> None:
        self._arrow_pool = arrow.default_memory_pool()
        # Parts of Arrow keep to the allocator that it started with.
        arrow.allocate_buffer(2**20)
        arrow.set_memory_pool(arrow.system_memory_pool())

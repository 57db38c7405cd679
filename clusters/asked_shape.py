"""Works out the shape that a script's own ``LocalCluster`` would have had, for ``ballast exec``."""

from __future__ import annotations

import logging
import math
from collections.abc import Mapping
from typing import Any

from dask.system import CPU_COUNT
from distributed.worker_memory import parse_memory_limit

from dask_ballast.monitor.memory.cgroups import host_memory_bytes
from dask_ballast.store.schema import Shape
from dask_ballast.store.shapes import parse_shape

logger = logging.getLogger(__name__)


def asked_shape(options: Mapping[str, Any], threads: int | None) -> Shape:
    """What ``distributed.LocalCluster`` would make of a script's options; a worker per core if it gives none."""
    threads = threads or options.get("threads_per_worker")
    count = options.get("n_workers") or max(1, CPU_COUNT // (threads or 1))
    threads = threads or math.ceil(CPU_COUNT / count)
    limit = options.get("memory_limit", "auto")
    try:
        memory = (
            host_memory_bytes() // count if limit == "auto" else parse_memory_limit(limit, threads, logger=logger) or 0
        )
    except ValueError:
        memory = limit
    return parse_shape([{"memory": memory, "count": count}], threads)

"""The functions that calibration runs on the workers."""

from __future__ import annotations

import itertools
import mmap
import os
import statistics
import tempfile
import time
from contextlib import suppress
from typing import Any

import numpy as np
from distributed import Event, get_worker
from distributed.spill import SpillBuffer
from numpy.typing import NDArray

from dask_ballast.workloads.text.blocks import BlockFile

_DISK_BYTES, _NAP_SECONDS = 2**25, 0.005


def nothing(*inputs: object) -> None:
    pass


def nap(*inputs: object) -> None:
    time.sleep(_NAP_SECONDS)


def gate(reached: Event, opened: Event) -> None:
    reached.set()
    opened.wait(600)


def block(size: int) -> NDArray[np.uint8]:
    """Random bytes, so that compression cannot shorten a transfer or a spill."""
    return np.random.default_rng(0).integers(0, 256, size, np.uint8)


def overflow_seconds(size: int) -> float:
    """The CPU time that a byte takes to map, write and free in a scratch file, beyond what it takes in memory."""
    with tempfile.TemporaryFile(dir=get_worker().local_directory) as file:
        file.truncate(size)
        began = time.thread_time()
        _fill(mmap.mmap(file.fileno(), size))
    closed = time.thread_time()
    _fill(mmap.mmap(-1, size, access=mmap.ACCESS_COPY))
    return ((closed - began) - (time.thread_time() - closed)) / size


def _fill(pages: mmap.mmap) -> None:
    with pages:
        with suppress(AttributeError, OSError):  # as overflow does, where the system has huge pages
            pages.madvise(mmap.MADV_HUGEPAGE)
        np.frombuffer(pages, np.uint8)[:] = 1


def spill_seconds(size: int) -> tuple[float, float]:
    """Seconds per byte to spill with Dask's ``SpillBuffer``, and to read back."""
    with tempfile.TemporaryDirectory(dir=get_worker().local_directory) as folder:
        buffer = SpillBuffer(folder, target=2 * size)
        buffer["block"] = block(size)
        # The second pass counts: a worker that spills reuses the pages that it has just freed.
        for _ in range(2):
            began = time.perf_counter()
            buffer.evict()
            written = time.perf_counter()
            buffer["block"]
        return (written - began) / size, (time.perf_counter() - written) / size


def disk_seconds() -> dict[str, Any] | None:
    if not hasattr(os, "posix_fadvise"):
        return None
    with tempfile.TemporaryFile(dir=get_worker().local_directory) as file:
        return BlockFile(file, block(_DISK_BYTES).data).survey()


def swap_seconds(link: Any) -> float:
    """The median time of one direct exchange of messages between two workers."""
    ends = [link.swap([None] * link.size) and time.perf_counter() for _ in range(41)]
    return float(statistics.median(later - earlier for earlier, later in itertools.pairwise(ends)))

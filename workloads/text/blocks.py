"""Times reads of posting lists from disk, in blocks and bypassing the page cache, for calibration."""

from __future__ import annotations

import os
import random
import statistics
import time
from collections.abc import Iterable
from typing import IO, Any

BLOCK_BYTES, POSTING_BYTES = 4096, 8
_SEEKS, _RUN_BLOCKS = 400, 64


class BlockFile:
    """Needs Linux, and a file on a disk."""

    def __init__(self, file: IO[bytes], data: memoryview) -> None:
        file.write(data)
        file.flush()
        self._descriptor, self._blocks = file.fileno(), -(-data.nbytes // BLOCK_BYTES)
        os.fsync(self._descriptor)
        # The kernel would otherwise read far ahead, and the next list would need no seek.
        os.posix_fadvise(self._descriptor, 0, 0, os.POSIX_FADV_RANDOM)

    def read_seconds(self, first: int, count: int) -> float:
        """The time of an uncached read of ``count`` blocks from block ``first``."""
        os.posix_fadvise(self._descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        began = time.perf_counter()
        os.pread(self._descriptor, count * BLOCK_BYTES, first * BLOCK_BYTES)
        return time.perf_counter() - began

    def survey(self) -> dict[str, Any]:
        """Sample the times to read a block with a seek, and the modal time of a block without one."""
        chance, span = random.Random(0), min(self._blocks, _RUN_BLOCKS)
        seeks = [self.read_seconds(chance.randrange(self._blocks), 1) for _ in range(_SEEKS)]
        runs = [self.read_seconds(chance.randrange(self._blocks - span + 1), span) for _ in range(_SEEKS // 4)]
        following = (max(0.0, seconds - statistics.median(seeks)) / max(1, span - 1) for seconds in runs)
        return {"seek_seconds": seeks, "block_seconds": _mode(following)}


def _mode(values: Iterable[float]) -> float:
    """Estimate the mode as the middle of the narrowest range that holds a quarter of the values."""
    ordered = sorted(values)
    low, high = min(zip(ordered, ordered[len(ordered) // 4 :], strict=False), key=lambda ends: ends[1] - ends[0])
    return (low + high) / 2

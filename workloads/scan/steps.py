"""A scan's one superstep: the pieces of each fragment, and whose they are before any balancing."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, TypedDict

import numpy as np

from dask_ballast.mapping.strategies.strategy import BUCKETS
from dask_ballast.workloads.supersteps.parts import Mapping

# The least and the most pieces for a thread, and how many rows can be scanned for what one more task costs.
_FEWEST, _MOST, _TASK_ROWS = 6, 12, 250_000


class ScanOutline(TypedDict):
    row_bytes: float
    slices: list[int]
    # Of fragmenting between groups, and within one.
    methods: Sequence[str]


class RowRange(NamedTuple):
    fragment: int
    # The fragment whose home is to scan it.
    owner: int
    start: int
    rows: int


def rows_per_piece(rows: int, threads: int) -> int:
    """With n pieces a thread pays for n tasks and waits for half a piece at the end, which is least at this n."""
    pieces = min(_MOST, max(_FEWEST, round(math.sqrt(rows / threads / (2 * _TASK_ROWS)))))
    return max(1, -(-rows // (threads * pieces)))


def pieces_of(fragment_rows: Sequence[float], piece_rows: int, mapping: Mapping) -> Iterator[RowRange]:
    for at, count in enumerate(fragment_rows):
        cuts = np.linspace(0, count, max(1, round(count / piece_rows)) + 1).astype(int).tolist()
        for number, (start, stop) in enumerate(pairwise(cuts)):
            # A stride that is prime to the buckets visits them evenly.
            yield RowRange(at, int(mapping.table[at, number * 61 % BUCKETS]), start, stop - start)

"""Cuts a scan's fragments into pieces, a task each, and assigns them to workers before any balancing."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np

from dask_ballast.mapping.strategies.strategy import BUCKETS
from dask_ballast.workloads.supersteps.parts import Mapping

# The bounds on pieces per thread, and the overhead of one task expressed in rows scanned.
_MIN_PIECES, _MAX_PIECES, _TASK_ROWS = 6, 12, 250_000


class ScanOutline(TypedDict):
    row_bytes: float
    slices: list[int]
    # The fragmenting method between groups, and the one within a group.
    methods: Sequence[str]
    # The CPU time in which the pieces held the GIL.
    gil_seconds: NotRequired[float]
    # The rows of the answer, if the query aggregates.
    groups: NotRequired[int]


class RowRange(NamedTuple):
    fragment: int
    # The fragment whose home is to scan it.
    owner: int
    start: int
    rows: int


def rows_per_piece(rows: int, threads: int) -> int:
    """The piece size that minimises a thread's task overhead plus its idle time of half a piece at the end."""
    pieces = min(_MAX_PIECES, max(_MIN_PIECES, round(math.sqrt(rows / threads / (2 * _TASK_ROWS)))))
    return max(1, -(-rows // (threads * pieces)))


def pieces_of(fragment_rows: Sequence[float], piece_rows: int, mapping: Mapping) -> Iterator[RowRange]:
    for at, count in enumerate(fragment_rows):
        cuts = np.linspace(0, count, max(1, round(count / piece_rows)) + 1).astype(int).tolist()
        for number, (start, stop) in enumerate(pairwise(cuts)):
            # A stride coprime to the number of buckets visits them evenly.
            yield RowRange(at, int(mapping.table[at, number * 61 % BUCKETS]), start, stop - start)

"""``Block``: sparse values on vertices for many traversals at once, with one CSR row (a lane) for each source."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from dask_ballast.workloads.graph import kernels
from dask_ballast.workloads.supersteps.compiled import Array

Combine = Literal["sum", "min"]
# numba compiles a kernel per length of tuple, so blocks are merged this many at a time, padded with empty ones.
_MERGE_WIDTH = 8
# Blocks with fewer entries are pickled as plain bytes, since pickling their arrays costs more than sending them.
MIN_PACKED_ENTRIES = 64
_thread_cache = threading.local()


@dataclass(frozen=True)
class Block:
    """Values on vertices, as a CSR matrix with a row, called a lane, for each source.

    Parameters
    ----------
    indptr
        Where each lane begins in the other two arrays, and where the last ends.
    vertices
        The vertices of each lane, ascending.
    values
        A value for each of those.
    """

    indptr: Array
    vertices: Array
    values: Array

    @staticmethod
    def of(vertices: Array, values: Any) -> Block:
        """A block of one lane."""
        block = Block(np.array([0, len(vertices)]), vertices.astype(np.int32, copy=False), np.empty(0))
        return block.with_values(values)

    def __len__(self) -> int:
        return len(self.vertices)

    def __sizeof__(self) -> int:
        return self.indptr.nbytes + self.vertices.nbytes + self.values.nbytes

    @property
    def lanes(self) -> int:
        """The number of lanes."""
        return len(self.indptr) - 1

    @property
    def arrays(self) -> tuple[Array, Array, Array]:
        return self.indptr, self.vertices, self.values

    def per_entry(self, per_lane: Array) -> Array:
        """Each lane's value in ``per_lane``, repeated for each of its entries."""
        return np.repeat(per_lane, np.diff(self.indptr))

    def with_values(self, values: Any) -> Block:
        """The same entries with other values: an array, or one number for all."""
        values = np.full(len(self), values) if np.ndim(values) == 0 else np.ascontiguousarray(values)
        return Block(self.indptr, self.vertices, values)

    def where(self, keep: Array) -> Block:
        """The entries for which ``keep`` is true."""
        return self._taken(np.flatnonzero(keep))

    def between(self, start: int, stop: int) -> Block:
        """Lanes ``start`` to ``stop``, as views of this block's entries."""
        if stop - start == self.lanes:
            return self
        first, last = self.indptr[start], self.indptr[stop]
        return Block(self.indptr[start : stop + 1] - first, self.vertices[first:last], self.values[first:last])

    def lookup(self, other: Block, default: Any) -> Array:
        """The other block's value at each of these entries."""
        if not len(other):
            return np.full(len(self), default, other.values.dtype)
        found = self._matches(other)
        values = other.values.take(found)
        values[found < 0] = default
        return np.asarray(values)

    def without(self, other: Block) -> Block:
        """The entries that ``other`` lacks."""
        gone = self._positions(other)
        keep = np.ones(len(self), bool)
        keep[gone] = False
        return Block(self.indptr - np.searchsorted(gone, self.indptr), self.vertices[keep], self.values[keep])

    def combined(self, other: Block, combine: Combine = "sum") -> Block:
        """The entries of both. Where they meet, values are added or the least is kept."""
        return merged([self, other], combine, np.result_type(self.values, other.values))

    def top(self, count: int, but: Block | None = None) -> Block:
        """The ``count`` greatest positive values of each lane, outside ``but``. Ties go to the smaller vertex."""
        skipped = np.zeros(len(self), bool)
        if but is not None:
            skipped[self._positions(but)] = True
        count = max(1, min(count, int(np.diff(self.indptr).max())))
        chosen = np.empty(min(len(self), count * self.lanes), np.int64)
        return self._taken(chosen[: kernels.best(self.arrays, skipped, count, chosen)])

    def split(self, owner: Array, parts: int) -> list[Block]:
        """A block for each of ``parts`` workers. ``owner`` gives each vertex's worker."""
        indptrs = np.empty((parts, self.lanes + 1), np.int64)
        vertices, values = np.empty_like(self.vertices), np.empty_like(self.values)
        kernels.split(self.arrays, owner, indptrs, (vertices, values))
        return [Block(row - row[0], vertices[row[0] : row[-1]], values[row[0] : row[-1]]) for row in indptrs]

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as bitmaps and narrow integers where that is smaller, to shrink transfers and spills."""
        if len(self) < MIN_PACKED_ENTRIES:
            kinds = self.indptr.dtype.str, self.vertices.dtype.str, self.values.dtype.str
            return _from_bytes, (*(array.tobytes() for array in self.arrays), kinds)
        vertices, values = self.vertices, self.values
        words = self.last_vertex // 64 + 1
        if self.lanes * words * 8 < vertices.nbytes // 2:
            vertices = np.zeros((self.lanes, words), np.uint64)
            kernels.to_bitmaps(self.indptr, self.vertices, vertices)
        if values.dtype.kind == "i" and values.min() >= 0:
            values = values.astype(np.min_scalar_type(values.max()))
        return _unpacked, (self.indptr, vertices, values, self.values.dtype)

    @property
    def last_vertex(self) -> int:
        return int(self.vertices[self.indptr[1:] - 1].max())

    def _taken(self, entries: Array) -> Block:
        return Block(np.searchsorted(entries, self.indptr), self.vertices[entries], self.values[entries])

    def _positions(self, other: Block) -> Array:
        """The positions in this block of the entries that ``other`` also has."""
        found = other._matches(self)
        return np.asarray(found[found >= 0])

    def _matches(self, other: Block) -> Array:
        found = np.empty(len(self), np.int64)
        kernels.matches(self.indptr, self.vertices, other.indptr, other.vertices, found)
        return found


def _from_bytes(indptr: bytes, vertices: bytes, values: bytes, kinds: tuple[str, ...]) -> Block:
    pairs = zip((indptr, vertices, values), kinds, strict=True)
    return Block(*(np.frombuffer(bytearray(array), kind) for array, kind in pairs))


def _unpacked(indptr: Array, packed: Array, values: Array, dtype: np.dtype[Any]) -> Block:
    vertices = packed
    if packed.ndim == 2:
        vertices = np.empty(len(values), np.int32)
        kernels.from_bitmaps(packed, vertices)
    return Block(indptr, vertices, values.astype(dtype, copy=False))


@contextmanager
def reusing_accumulators() -> Iterator[None]:
    """Reuse this thread's dense accumulator rows within the ``with`` block. Kernels leave them cleared."""
    _thread_cache.rows = {}
    try:
        yield
    finally:
        del _thread_cache.rows


class Accumulator:
    """The dense row in which a kernel combines one lane at a time, and the CSR arrays for its output."""

    def __init__(self, vertex_count: int, lane_entries: Array, combine: Combine, dtype: np.dtype[Any]) -> None:
        greatest = np.iinfo(dtype).max if dtype.kind == "i" else np.inf
        # A vertex whose value is this has not been reached, so a sum of zero is no entry.
        self.identity = dtype.type(greatest if combine == "min" else 0)
        rows = getattr(_thread_cache, "rows", {})
        if len(rows.get((combine, dtype), ())) < vertex_count:
            rows[combine, dtype] = np.full(vertex_count, self.identity)
        self.sums = rows[combine, dtype][:vertex_count]
        capacity = int(np.minimum(lane_entries, vertex_count).sum()) + 1
        self.out = (
            np.zeros(len(lane_entries) + 1, np.int64),
            np.empty(capacity, np.int32),
            np.empty(capacity, dtype),
        )

    def block(self) -> Block:
        indptr, vertices, values = self.out
        for array in (vertices, values):
            array.resize(int(indptr[-1]), refcheck=False)
        return Block(indptr, vertices, values)


def stacked(blocks: Sequence[Block]) -> Block:
    """Concatenate the blocks' lanes."""
    if len(blocks) == 1:
        return blocks[0]
    indptr = np.cumsum(np.concatenate([[0], *(np.diff(block.indptr) for block in blocks)]))
    return Block(indptr, np.concatenate([b.vertices for b in blocks]), np.concatenate([b.values for b in blocks]))


def merged(blocks: Sequence[Block], combine: Combine, dtype: np.dtype[Any]) -> Block:
    """Combine blocks that have the same lanes, entry by entry."""
    filled = [block for block in blocks if len(block)] or [blocks[0]]
    while len(filled) > _MERGE_WIDTH:
        filled = [*filled[_MERGE_WIDTH:], merged(filled[:_MERGE_WIDTH], combine, dtype)]
    if len(filled) == 1:
        return filled[0].with_values(filled[0].values.astype(dtype, copy=False))
    common = np.result_type(*(block.values for block in filled))
    padding = _MERGE_WIDTH - len(filled)
    vertices = (*(block.vertices for block in filled), *[np.empty(0, np.int32)] * padding)
    values = (
        *(block.values.astype(common, copy=False) for block in filled),
        *[np.empty(0, common)] * padding,
    )
    indptrs = np.stack([block.indptr for block in filled])
    vertex_count = 1 + max(block.last_vertex for block in filled)
    sums = Accumulator(vertex_count, np.diff(indptrs).sum(axis=0), combine, dtype)
    kernels.merge(indptrs, vertices, values, combine == "min", sums.sums, sums.identity, sums.out)
    return sums.block()

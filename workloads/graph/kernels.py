"""The loops over edges and entries, compiled by numba.

A block is three arrays: ``indptr`` over its lanes, and each lane's ascending ``vertices`` and their
``values``. Callers allocate the outputs, at an upper bound: pages that are never written cost nothing,
and NumPy asks for huge pages where numba does not.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from dask_ballast.workloads.supersteps.compiled import Array, U, kernel

# A lane that touches fewer than one vertex in this many is read out through a bitmap, not by a scan.
_SPARSE = 8


@kernel
def _mark(bits: Array, vertices: Array) -> None:
    for vertex in vertices:
        bits[U(vertex >> 6)] |= U(1) << U(vertex & 63)


@kernel
def _drain(sums: Array, bits: Array, sparse: bool, nothing: Any, vertices: Array, values: Array, at: int) -> int:
    """Move a lane from the dense ``sums`` to the output, and leave ``sums`` and ``bits`` clear."""
    if sparse:
        for index in range(len(bits)):
            word = bits[U(index)]
            while word:
                vertex = U(index * 64) + U(trailing_zeros(word))
                word &= word - U(1)
                vertices[U(at)], values[U(at)] = vertex, sums[vertex]
                at += sums[vertex] != nothing
                sums[vertex] = nothing
            bits[U(index)] = 0
    else:
        # Without a branch: which vertices were reached is too random to predict.
        for index in range(len(sums)):
            value = sums[U(index)]
            vertices[U(at)], values[U(at)] = index, value
            at += value != nothing
        sums[:] = nothing
    return at


@kernel
def lane_visits(indptr: Array, vertices: Array, degrees: Array) -> Array:
    visits = np.zeros(len(indptr) - 1, np.int64)
    for lane in range(len(visits)):
        total = 0
        for vertex in vertices[indptr[lane] : indptr[lane + 1]]:
            total += degrees[U(vertex)]
        visits[lane] = total
    return visits


@kernel
def expand(
    frontier: tuple[Array, Array, Array],
    visits: Array,
    start_of: Array,
    degrees: Array,
    neighbours: tuple[Array, Array],
    weights: tuple[Array, Array],
    least: bool,
    weighted: bool,
    sums: Array,
    nothing: Any,
    out: tuple[Array, Array, Array],
) -> None:
    """Send each entry's value along its vertex's edges, and combine what reaches each vertex of a lane.

    The rows lie in two arrays, the worker's own and the fetched; ``start_of`` runs on from one to the other.
    """
    indptr, vertices, values = frontier
    bits = np.zeros(len(sums) // 64 + 1, np.uint64)
    own = len(neighbours[0])
    for lane in range(len(visits)):
        sparse = visits[lane] * _SPARSE < len(sums)
        for entry in range(indptr[lane], indptr[lane + 1]):
            vertex, value = U(vertices[U(entry)]), values[U(entry)]
            fetched = int(start_of[vertex] >= own)
            start = start_of[vertex] - fetched * own
            row = neighbours[fetched][start : start + degrees[vertex]]
            if weighted:
                row_weights = weights[fetched][start:]
                for edge in range(len(row)):
                    target, weight = U(row[U(edge)]), row_weights[U(edge)]
                    sums[target] = min(sums[target], value + weight) if least else sums[target] + value * weight
            elif least:
                for edge in range(len(row)):
                    target = U(np.uint32(row[U(edge)]))
                    sums[target] = min(sums[target], value)
            else:
                for edge in range(len(row)):
                    sums[U(np.uint32(row[U(edge)]))] += value
            if sparse:
                _mark(bits, row)
        out[0][lane + 1] = _drain(sums, bits, sparse, nothing, out[1], out[2], out[0][lane])


@kernel
def merge(
    indptrs: Array,
    vertices: tuple[Array, ...],
    values: tuple[Array, ...],
    least: bool,
    sums: Array,
    nothing: Any,
    out: tuple[Array, Array, Array],
) -> None:
    bits = np.zeros(len(sums) // 64 + 1, np.uint64)
    for lane in range(indptrs.shape[1] - 1):
        entries = 0
        for part in range(len(indptrs)):
            entries += indptrs[part, lane + 1] - indptrs[part, lane]
        sparse = entries * _SPARSE < len(sums)
        for part in range(len(indptrs)):
            start, stop = indptrs[part, lane], indptrs[part, lane + 1]
            part_vertices, part_values = vertices[part][start:stop], values[part][start:stop]
            for entry in range(stop - start):
                vertex, value = U(part_vertices[U(entry)]), part_values[U(entry)]
                sums[vertex] = min(sums[vertex], value) if least else sums[vertex] + value
            if sparse:
                _mark(bits, part_vertices)
        out[0][lane + 1] = _drain(sums, bits, sparse, nothing, out[1], out[2], out[0][lane])


@kernel
def owners(home: Array, bucket: Array, table: Array) -> Array:
    found = np.empty(len(home), np.uint16)
    for vertex in range(len(home)):
        found[U(vertex)] = table[home[U(vertex)], bucket[U(vertex)]]
    return found


@kernel
def split(block: tuple[Array, Array, Array], owner: Array, indptrs: Array, out: tuple[Array, Array]) -> None:
    """Order the entries by owner, then lane. ``indptrs`` gets a row of positions in ``out`` per owner."""
    indptr, vertices, values = block
    cursors = np.zeros(len(indptrs), np.int64)
    for vertex in vertices:
        cursors[owner[U(vertex)]] += 1
    total = 0
    for part in range(len(cursors)):
        cursors[part], total = total, total + cursors[part]
        indptrs[part, 0] = cursors[part]
    for lane in range(len(indptr) - 1):
        for entry in range(indptr[lane], indptr[lane + 1]):
            vertex = vertices[U(entry)]
            part = owner[U(vertex)]
            at = U(cursors[part])
            cursors[part] += 1
            out[0][at], out[1][at] = vertex, values[U(entry)]
        for part in range(len(cursors)):
            indptrs[part, lane + 1] = cursors[part]


@kernel
def matches(indptr: Array, vertices: Array, other_indptr: Array, other: Array, found: Array) -> None:
    """For each entry, the position of the same lane and vertex in the other block, or -1."""
    for lane in range(len(indptr) - 1):
        at, stop = other_indptr[lane], other_indptr[lane + 1]
        for entry in range(indptr[lane], indptr[lane + 1]):
            vertex = vertices[U(entry)]
            while at < stop and other[U(at)] < vertex:
                at += 1
            found[U(entry)] = at if at < stop and other[U(at)] == vertex else -1


@kernel
def best(block: tuple[Array, Array, Array], skipped: Array, count: int, chosen: Array) -> int:
    """List the entries with the ``count`` greatest positive values of each lane, the earliest among equals."""
    indptr, _, values = block
    heap = np.empty(count, values.dtype)
    found = 0
    for lane in range(len(indptr) - 1):
        heap[:] = 0
        for entry in range(indptr[lane], indptr[lane + 1]):
            value = values[U(entry)]
            if value > heap[0] and not skipped[U(entry)]:
                at = 0
                while 2 * at + 1 < count:
                    child = 2 * at + 1
                    if child + 1 < count and heap[child + 1] < heap[child]:
                        child += 1
                    if heap[child] >= value:
                        break
                    heap[at] = heap[child]
                    at = child
                heap[at] = value
        floor, ties = heap[0], 0
        for value in heap:
            ties += value == floor and floor > 0
        for entry in range(indptr[lane], indptr[lane + 1]):
            value = values[U(entry)]
            if value >= floor and (value > floor or ties > 0) and not skipped[U(entry)]:
                ties -= value == floor
                chosen[found] = entry
                found += 1
    return found


@kernel
def to_bitmaps(indptr: Array, vertices: Array, bitmaps: Array) -> None:
    for lane in range(len(bitmaps)):
        _mark(bitmaps[lane], vertices[indptr[lane] : indptr[lane + 1]])


@kernel
def from_bitmaps(bitmaps: Array, vertices: Array) -> None:
    at = 0
    for lane in range(len(bitmaps)):
        for index in range(bitmaps.shape[1]):
            word = bitmaps[lane, index]
            while word:
                vertices[U(at)] = index * 64 + np.int64(trailing_zeros(word))
                word &= word - U(1)
                at += 1


@kernel
def census(vertices: Array, home: Array, bucket: Array, degrees: Array, uses: Array, counts: Array) -> None:
    """Count each vertex's entries, then the entries, edge visits and distinct edges of each home's buckets."""
    for vertex in vertices:
        uses[U(vertex)] += 1
    for index in range(len(uses)):
        used = uses[U(index)]
        if used > 0:
            counts[0, home[U(index)], bucket[U(index)]] += used
            counts[1, home[U(index)], bucket[U(index)]] += used * degrees[U(index)]
            counts[2, home[U(index)], bucket[U(index)]] += degrees[U(index)]

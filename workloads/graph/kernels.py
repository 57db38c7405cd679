"""The loops over edges and entries, compiled by numba.

A block is three arrays: ``indptr`` over its lanes, and each lane's ascending ``vertices`` and their
``values``. Callers allocate the outputs, at an upper bound: pages that are never written cost nothing,
and NumPy asks for huge pages where numba does not.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from dask_ballast.workloads.supersteps.compiled import Array, U, kernel

# A lane that touches fewer than one vertex in this many is read out through a bitmap, not by a scan.
_SPARSE = 8
# How many edges ahead a target's sum is prefetched, and the accumulator size from which prefetching pays.
_AHEAD, _CACHED_BYTES = 32, 2**20


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(typing: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        address, int32 = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, int32(1), int32(3), int32(1)])

    return types.void(array, index), generate


@kernel
def _marks(vertex_count: int) -> tuple[Array, Array]:
    """A two-level bitmap: a bit for each vertex, and a bit for each 64-bit word so that empty words are skipped."""
    return np.zeros(vertex_count // 64 + 1, np.uint64), np.zeros(vertex_count // 4096 + 1, np.uint64)


@kernel
def _mark(bits: Array, words: Array, vertices: Array, start: int, stop: int) -> None:
    for at in range(start, stop):
        vertex = vertices[U(at)]
        bits[U(vertex >> 6)] |= U(1) << U(vertex & 63)
        words[U(vertex >> 12)] |= U(1) << U(vertex >> 6 & 63)


@kernel
def _drain(
    sums: Array, bits: Array, words: Array, sparse: bool, identity: Any, vertices: Array, values: Array, at: int
) -> int:
    """Move a lane from the dense ``sums`` to the output, and leave ``sums`` and the marks clear."""
    if sparse:
        for group in range(len(words)):
            filled = words[U(group)]
            while filled:
                index = U(group * 64) + U(trailing_zeros(filled))
                filled &= filled - U(1)
                word = bits[index]
                while word:
                    vertex = index * U(64) + U(trailing_zeros(word))
                    word &= word - U(1)
                    vertices[U(at)], values[U(at)] = vertex, sums[vertex]
                    at += sums[vertex] != identity
                    sums[vertex] = identity
                bits[index] = words[U(group)] = 0
    else:
        # Branch-free, because the CPU cannot predict which vertices were reached.
        for place in range(len(sums)):
            value, sums[U(place)] = sums[U(place)], identity
            vertices[U(at)], values[U(at)] = place, value
            at += value != identity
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
def divided(block: tuple[Array, Array, Array], degrees: Array, stranded: Array) -> Array:
    """Divide each value by its vertex's degree. Values at vertices without edges are summed into ``stranded``."""
    indptr, vertices, values = block
    shares = np.empty(len(values))
    for lane in range(len(stranded)):
        total = 0.0
        for entry in range(indptr[lane], indptr[lane + 1]):
            degree, value = degrees[U(vertices[U(entry)])], values[U(entry)]
            shares[U(entry)] = value / max(degree, 1)
            total += value if degree == 0 else 0
        stranded[lane] = total
    return shares


@kernel
def _push(
    vertices: Array,
    values: Array,
    start_of: Array,
    degrees: Array,
    rows: tuple[Array, Array],
    offset: Any,
    least: bool,
    sums: Array,
    marks: tuple[Array, Array],
    sparse: bool,
) -> None:
    """Send the values of a lane's entries whose neighbour lists are in ``rows``.

    It slices no array, because each slice would update numba's reference counts.
    """
    (neighbours, weights), (bits, words) = rows, marks
    last, prefetching = len(neighbours) - 1, sums.nbytes > _CACHED_BYTES
    for entry in range(len(vertices) if last >= 0 else 0):
        vertex, value = U(vertices[U(entry)]), values[U(entry)]
        start = start_of[vertex] - offset
        if not 0 <= start <= last:
            continue
        stop = start + degrees[vertex]
        if len(weights):
            for edge in range(start, stop):
                target, weight = U(neighbours[U(edge)]), weights[U(edge)]
                sums[target] = min(sums[target], value + weight) if least else sums[target] + value * weight
        elif prefetching:
            for edge in range(start, stop):
                _prefetch(sums, np.int64(neighbours[U(min(edge + _AHEAD, last))]))
                target = U(np.uint32(neighbours[U(edge)]))
                sums[target] = min(sums[target], value) if least else sums[target] + value
        elif least:
            for edge in range(start, stop):
                target = U(np.uint32(neighbours[U(edge)]))
                sums[target] = min(sums[target], value)
        else:
            for edge in range(start, stop):
                sums[U(np.uint32(neighbours[U(edge)]))] += value
        if sparse:
            _mark(bits, words, neighbours, start, stop)


@kernel
def expand(
    frontier: tuple[Array, Array, Array],
    visits: Array,
    start_of: Array,
    degrees: Array,
    own: tuple[Array, Array],
    fetched: tuple[Array, Array],
    least: bool,
    sums: Array,
    identity: Any,
    out: tuple[Array, Array, Array],
) -> None:
    """Send each entry's value along its vertex's edges, and combine what reaches each vertex of a lane.

    ``own`` and ``fetched`` are pairs of neighbours and weights. ``start_of`` indexes them as if concatenated.
    """
    indptr, vertices, values = frontier
    marks = _marks(len(sums))
    for lane in range(len(visits)):
        out[0][lane + 1] = at = out[0][lane]
        if visits[lane]:
            sparse = visits[lane] * _SPARSE < len(sums)
            lane_vertices, lane_values = (
                vertices[indptr[lane] : indptr[lane + 1]],
                values[indptr[lane] : indptr[lane + 1]],
            )
            for rows, offset in ((own, np.int64(0)), (fetched, np.int64(len(own[0])))):
                _push(lane_vertices, lane_values, start_of, degrees, rows, offset, least, sums, marks, sparse)
            out[0][lane + 1] = _drain(sums, marks[0], marks[1], sparse, identity, out[1], out[2], at)


@kernel
def merge(
    indptrs: Array,
    vertices: tuple[Array, ...],
    values: tuple[Array, ...],
    least: bool,
    sums: Array,
    identity: Any,
    out: tuple[Array, Array, Array],
) -> None:
    bits, words = _marks(len(sums))
    for lane in range(indptrs.shape[1] - 1):
        entries = 0
        for part in range(len(indptrs)):
            entries += indptrs[part, lane + 1] - indptrs[part, lane]
        out[0][lane + 1] = out[0][lane]
        if not entries:
            continue
        sparse = entries * _SPARSE < len(sums)
        for part in range(len(indptrs)):
            start, stop = indptrs[part, lane], indptrs[part, lane + 1]
            part_vertices, part_values = vertices[part][start:stop], values[part][start:stop]
            for entry in range(stop - start):
                vertex, value = U(part_vertices[U(entry)]), part_values[U(entry)]
                sums[vertex] = min(sums[vertex], value) if least else sums[vertex] + value
            if sparse:
                _mark(bits, words, vertices[part], start, stop)
        out[0][lane + 1] = _drain(sums, bits, words, sparse, identity, out[1], out[2], out[0][lane])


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
        # The word is built in a register: going through memory, each vertex would wait for the one before.
        word, index = U(0), U(0)
        for entry in range(indptr[lane], indptr[lane + 1]):
            vertex = U(vertices[U(entry)])
            word = (word if vertex >> U(6) == index else U(0)) | U(1) << (vertex & U(63))
            index = vertex >> U(6)
            bitmaps[lane, index] = word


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
def census(
    indptr: Array, vertices: Array, home: Array, bucket: Array, buckets: int, degrees: Array, counts: Array
) -> Array:
    """Count the entries, edge visits and distinct edges of each home's buckets. Returns each lane's visits."""
    visits = np.zeros(len(indptr) - 1, np.int64)
    many = len(visits) > 1
    seen = np.zeros(len(home) if many else 0, np.bool_)
    for lane in range(len(visits)):
        total = 0
        for entry in range(indptr[lane], indptr[lane + 1]):
            vertex = U(vertices[U(entry)])
            cell, degree = U(home[vertex] * buckets + bucket[vertex]), degrees[vertex]
            total += degree
            counts[cell, 0] += 1
            counts[cell, 1] += degree
            if many:
                degree, seen[vertex] = 0 if seen[vertex] else degree, True
            counts[cell, 2] += degree
        visits[lane] = total
    return visits

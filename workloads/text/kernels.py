"""The loops over postings, compiled by numba.

Scores are fixed-point integers, so a sum is the same in any order and every layout ranks alike.

Pruning follows MaxScore. A query's lists are taken one at a time, greatest bound first. A list's documents are
looked up only in the lists after it, and are dropped as soon as their score and the bounds of those lists cannot
reach the threshold. A document that is also in an earlier list got its whole score there.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from dask_ballast.workloads.supersteps.compiled import Array, U, kernel

_F = TypeVar("_F", bound=Callable[..., Any])
# A shard's ``documents, impacts, bitmaps, ranks``; and, for each list, its ``indptr, maxima, kth, bitmap_of``.
Lists = tuple[Array, Array, Array, Array]
Heads = tuple[Array, Array, Array, Array]
# Documents and their scores.
Pair = tuple[Array, Array]
# The columns of the table that has a row for each term of each query. A list that is not here is empty.
FIRST, END, WEIGHT, BOUND, KTH, BITMAP, CURSOR = range(COLUMNS := 7)
# The columns of a table of packets. A packet is one list's candidates for one query, relayed between workers.
QUERY, TERM, ORIGIN, THRESHOLD, START, STOP = range(6)
# Postings are filtered this many at a time, between updates of the threshold.
CHUNK = 128
_POSTINGS_PER_LINE, _LINES_AHEAD = 16, 4


def _kernel_without_refcounts(function: _F) -> _F:
    """Compile a kernel that allocates nothing without reference counting, which costs more than a short list."""
    return cast(_F, numba.njit(nogil=True, cache=True, error_model="numpy", _nrt=False)(function))


@intrinsic  # type: ignore[untyped-decorator]
def _count_bits(typing_context: Any, word: Any) -> Any:
    return word(word), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(typing_context: Any, array: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data, word = context.make_array(array)(context, builder, arguments[0]).data, cgutils.int32_t
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], kind)
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        builder.call(function, [address, word(0), word(3), word(1)])

    return numba.void(array, at), generate


@kernel
def index_lists(
    indptr: Array, documents: Array, impacts: Array, bitmap_of: Array, out: tuple[Array, Array, Array]
) -> None:
    """Each list's greatest impact; for the long ones, a bitmap and the count of postings before each word."""
    maxima, bitmaps, ranks = out
    for slot in range(len(maxima)):
        maxima[slot] = impacts[indptr[slot] : indptr[slot + 1]].max()
        row = bitmap_of[slot]
        if row >= 0:
            for document in documents[indptr[slot] : indptr[slot + 1]]:
                bitmaps[row, document >> 6] |= U(1) << U(document & 63)
            for word in range(1, ranks.shape[1]):
                ranks[row, word] = ranks[row, word - 1] + np.int32(_count_bits(bitmaps[row, word - 1]))


@_kernel_without_refcounts
def _sift_down(scores: Array, documents: Array, size: int, score: int, document: int) -> None:
    """Replace the root of a heap whose root is its worst: the least score, then the latest document."""
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size:
            left, right = scores[U(child)], scores[U(child + 1)]
            child += (right < left) | ((right == left) & (documents[U(child + 1)] > documents[U(child)]))
        if scores[U(child)] > score or (scores[U(child)] == score and documents[U(child)] < document):
            break
        scores[U(at)], documents[U(at)] = scores[U(child)], documents[U(child)]
        at = child
    scores[U(at)], documents[U(at)] = score, document


@_kernel_without_refcounts
def _beats(scores: Array, documents: Array, score: int, document: int) -> bool:
    return bool(score > scores[0] or (score == scores[0] and document < documents[0]))


@_kernel_without_refcounts
def look_up(heads: Heads, slots: Array, weights: Array, table: Array) -> None:
    """Fill ``table`` with the lists' metadata. In a separate loop, the cache misses of many lists overlap."""
    indptr, maxima, kth, bitmap_of = heads
    for term in range(len(slots)):
        slot, weight, row = slots[term], np.int64(weights[term]), table[term]
        if slot >= 0:
            row[FIRST], row[END], row[WEIGHT], row[BITMAP] = indptr[slot], indptr[slot + 1], weight, bitmap_of[slot]
            row[BOUND], row[KTH] = maxima[slot] * weight, kth[slot] * weight


@_kernel_without_refcounts
def _fetch_ahead(lists: Lists, rows: Array) -> None:
    """Prefetch the lists' starts. Most lists are so short that the cache miss takes longer than reading them."""
    for row in rows:
        if row[BITMAP] < 0:
            stop = min(row[END], row[FIRST] + _POSTINGS_PER_LINE * _LINES_AHEAD)
            for at in range(row[FIRST], stop, _POSTINGS_PER_LINE):
                _prefetch(lists[0], at)
                _prefetch(lists[1], at)


@_kernel_without_refcounts
def _rewind(rows: Array) -> int:
    """Reset the lists' cursors, and return the sum of their bounds."""
    bounds = 0
    for row in rows:
        row[CURSOR] = row[FIRST]
        bounds += row[BOUND]
    return bounds


@_kernel_without_refcounts
def _survivors(lists: Lists, later: Array, needed: int, chunk: Pair, count: int) -> int:
    """Add the ``later`` lists to the chunk's documents, and keep those that can still reach the threshold.

    ``needed`` is the threshold less the bounds of all lists that are yet to be added, here or elsewhere.
    """
    postings, impacts, bitmaps, ranks = lists
    kept, scores = chunk
    for row in later:
        if count == 0:
            break
        start, stop, times, bitmap, cursor = row[FIRST], row[END], row[WEIGHT], row[BITMAP], row[CURSOR]
        if start == stop:
            continue
        needed += row[BOUND]
        candidates, count = count, 0
        # Each pass stores every candidate and advances only past the survivors: a branch would be unpredictable.
        for at in range(candidates):
            document, score = kept[U(at)], scores[U(at)]
            if bitmap >= 0:
                word, bit = bitmaps[U(bitmap), U(document >> 6)], U(1) << U(document & 63)
                if word & bit:
                    rank = ranks[U(bitmap), U(document >> 6)] + np.int64(_count_bits(word & (bit - U(1))))
                    score += impacts[U(start + rank)] * times
            else:
                while cursor + 8 < stop and postings[U(cursor + 8)] <= document:
                    cursor += 8
                found = cursor
                if cursor + 8 <= stop:
                    for ahead in range(1, 8):
                        found += postings[U(cursor + ahead)] <= document
                else:
                    while found + 1 < stop and postings[U(found + 1)] <= document:
                        found += 1
                if postings[U(found)] == document:
                    score += impacts[U(found)] * times
            kept[U(count)], scores[U(count)] = document, score
            count += score >= needed
        row[CURSOR] = cursor
    return count


@_kernel_without_refcounts
def _write(chunk: Pair, count: int, out: Pair, at: int) -> int:
    """Write candidates with scores of one or two 32-bit words. Returns nonzero if a score did not fit."""
    documents, words = out
    bits = 0
    for index in range(count):
        score = chunk[1][U(index)]
        documents[U(at + index)], words[0, U(at + index)] = chunk[0][U(index)], score
        bits |= score
    if len(words) == 1:
        return bits >> 32
    for index in range(count):
        words[1, U(at + index)] = chunk[1][U(index)] >> 32
    return 0


@_kernel_without_refcounts
def search(
    lists: Lists,
    queries: tuple[Array, Array, Array],
    heaps: Pair,
    scratch: tuple[Pair, Array],
    routes: Pair,
    outgoing: tuple[Array, Array, Pair],
) -> int:
    """Find each query's best documents by this shard's lists, as heaps, and raise its threshold accordingly.

    ``routes`` is empty if scores are complete here. Otherwise a list's surviving candidates are also written at the
    cursor of their next worker, and their span is noted. Returns the number of postings read, or -1 if a score needed a
    second word.
    """
    postings, impacts = lists[0], lists[1]
    (indptr, table, thresholds), (chunk, entered), (cursors, spans, out) = queries, scratch, outgoing
    read = 0
    for query in range(len(thresholds)):
        last, threshold = indptr[query + 1], max(1, thresholds[query])
        _fetch_ahead(lists, table[last : indptr[min(query + 2, len(thresholds))]])
        documents, scores = heaps[0][query], heaps[1][query]
        for row in table[indptr[query] : last]:
            # This list alone has k documents with at least this score.
            threshold = max(threshold, row[KTH])
        for term in range(indptr[query], last):
            row, later = table[term], table[term + 1 : last]
            if row[FIRST] == row[END]:
                continue
            to, remote = (routes[0][term], routes[1][term]) if len(routes[0]) else (-1, 0)
            left, weight = _rewind(later) + remote, row[WEIGHT]
            if row[BOUND] + left < threshold:
                break
            read += row[END] - row[FIRST]
            if to >= 0:
                spans[term, 0] = cursors[to]
            for start in range(row[FIRST], row[END], CHUNK):
                count, needed = 0, threshold - left
                for at in range(start, min(start + CHUNK, row[END])):
                    score = impacts[U(at)] * weight
                    chunk[0][U(count)], chunk[1][U(count)] = postings[U(at)], score
                    count += score >= needed
                count = _survivors(lists, later, needed, chunk, count)
                if to >= 0:
                    if _write(chunk, count, out, cursors[to]):
                        return -1
                    cursors[to] += count
                    spans[term, 1] = cursors[to]
                for at in range(count):
                    document, score = chunk[0][U(at)], chunk[1][U(at)]
                    enough = score >= threshold and _beats(scores, documents, score, document)
                    if enough and entered[U(document)] != query + 1:
                        entered[U(document)] = query + 1
                        _sift_down(scores, documents, len(scores), score, document)
                        threshold = max(threshold, scores[0])
        thresholds[query] = threshold
    return read


@_kernel_without_refcounts
def route(query_indptr: Array, holders: Array, bounds: Array, packets: Array, here: int, out: Pair) -> None:
    """For each packet, the next worker round the ring that holds a later list, or -1, and those lists' bounds."""
    workers = holders.shape[1]
    for packet in range(len(packets)):
        query, origin = packets[packet, QUERY], packets[packet, ORIGIN]
        nearest, remote = workers, 0
        for term in range(query_indptr[query] + packets[packet, TERM] + 1, query_indptr[query + 1]):
            for hops in range(1, (origin - here - 1) % workers + 1):
                if holders[term, (here + hops) % workers]:
                    nearest, remote = min(nearest, hops), remote + bounds[term]
                    break
        out[0][packet], out[1][packet] = (here + nearest) % workers if nearest < workers else -1, remote


@_kernel_without_refcounts
def relay(
    lists: Lists, queries: Pair, packets: Array, remote: Array, candidates: Pair, chunk: Pair, out: tuple[Array, Pair]
) -> int:
    """Add this shard's later lists to each packet's documents, and keep those that can still reach its threshold.

    ``out`` takes each packet's end, and the survivors. Returns -1 if a score needed a second word.
    """
    (indptr, table), (documents, words), (ends, survivors) = queries, candidates, out
    cursor = 0
    for number in range(len(packets)):
        packet, following = packets[number], packets[min(number + 1, len(packets) - 1)]
        _fetch_ahead(lists, table[indptr[following[QUERY]] + following[TERM] + 1 : indptr[following[QUERY] + 1]])
        later = table[indptr[packet[QUERY]] + packet[TERM] + 1 : indptr[packet[QUERY] + 1]]
        needed = packet[THRESHOLD] - remote[number] - _rewind(later)
        for start in range(packet[START], packet[STOP], CHUNK):
            count = 0
            for at in range(start, min(start + CHUNK, packet[STOP])):
                score = np.int64(words[0, U(at)]) | (np.int64(words[1, U(at)]) << 32 if len(words) > 1 else 0)
                chunk[0][U(count)], chunk[1][U(count)] = documents[U(at)], score
                count += score >= needed
            count = _survivors(lists, later, needed, chunk, count)
            if _write(chunk, count, survivors, cursor):
                return -1
            cursor += count
        ends[number] = cursor
    return cursor


@_kernel_without_refcounts
def best(indptr: Array, hits: Pair, add: bool, totals: Array, out: Pair) -> None:
    """Each group's best documents, as heaps.

    A repeated document gets the sum of its scores if ``add``, else the greatest. Without repeats, ``totals`` may be
    empty.
    """
    documents, scores = hits
    for group in range(len(indptr) - 1):
        if len(totals):
            for at in range(indptr[group], indptr[group + 1]):
                seen, score = U(documents[U(at)]), scores[U(at)]
                totals[seen] = totals[seen] + score if add else max(totals[seen], score)
        heap_documents, heap_scores = out[0][group], out[1][group]
        for at in range(indptr[group], indptr[group + 1]):
            document, score = documents[U(at)], scores[U(at)]
            if len(totals):
                score, totals[U(document)] = totals[U(document)], 0
            if score and _beats(heap_scores, heap_documents, score, document):
                _sift_down(heap_scores, heap_documents, len(heap_scores), score, document)


@_kernel_without_refcounts
def drain(queries: Array, heaps: Pair, out: tuple[Array, Array, Array]) -> None:
    """Write each heap's hits, best first. Entries with a score of 0 are empty."""
    at = 0
    for row in range(len(queries)):
        documents, scores = heaps[0][row], heaps[1][row]
        filled = 0
        for score in scores:
            filled += score > 0
        for size in range(len(scores) - 1, -1, -1) if filled else range(0, 0, -1):
            if size < filled:
                out[0][U(at + size)], out[1][U(at + size)] = queries[row], documents[0]
                out[2][U(at + size)] = scores[0]
            _sift_down(scores, documents, size, scores[U(size)], documents[U(size)])
        at += filled

"""The loops over postings, compiled by numba.

Scores are fixed-point integers, so a sum is the same in any order and every layout ranks alike.

A query's lists are taken one at a time, greatest bound first. A list's documents are looked up only in
the lists after it, and are dropped as soon as their score and the bounds of those lists cannot reach
the threshold. A document that is also in an earlier list got its whole score there.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba.extending import intrinsic

from dask_ballast.workloads.supersteps.compiled import Array, U, kernel

# A shard as ``indptr, documents, impacts, maxima, kth, bitmap_of, bitmaps, ranks``.
Lists = tuple[Array, Array, Array, Array, Array, Array, Array, Array]
# The columns of a query's table of lists, and of a table of packets.
SLOT, WEIGHT, BOUND, CURSOR = range(4)
QUERY, TERM, ORIGIN, THRESHOLD, START, STOP = range(6)
# Postings are filtered this many at a time, between updates of the threshold.
_CHUNK = 128


@intrinsic  # type: ignore[untyped-decorator]
def _count_bits(typing_context: Any, word: Any) -> Any:
    return word(word), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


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


@kernel
def _sink(scores: Array, documents: Array, size: int, score: int, document: int) -> None:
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


@kernel
def _beats(scores: Array, documents: Array, score: int, document: int) -> bool:
    return bool(score > scores[0] or (score == scores[0] and document < documents[0]))


@kernel
def _survivors(
    lists: Lists,
    later: Array,
    left: int,
    threshold: int,
    documents: Array,
    values: Array,
    weight: int,
    out: tuple[Array, Array],
) -> int:
    """Add the ``later`` lists to each document's value, and keep those that ``left`` more could still carry through."""
    indptr, postings, impacts, _, _, bitmap_of, bitmaps, ranks = lists
    kept, scores = out
    count = 0
    # Each pass stores every candidate and advances only past the survivors: a branch would be unpredictable.
    for at in range(len(documents)):
        score = int(values[U(at)]) * weight
        kept[U(count)], scores[U(count)] = documents[U(at)], score
        count += score + left >= threshold
    for term in range(len(later)):
        if count == 0:
            break
        slot, times = later[term, SLOT], later[term, WEIGHT]
        left -= later[term, BOUND]
        row, start, stop = bitmap_of[slot], indptr[slot], indptr[slot + 1]
        cursor, candidates, count = later[term, CURSOR], count, 0
        for at in range(candidates):
            document, score = kept[U(at)], scores[U(at)]
            if row >= 0:
                word, bit = bitmaps[U(row), U(document >> 6)], U(1) << U(document & 63)
                if word & bit:
                    rank = ranks[U(row), U(document >> 6)] + np.int64(_count_bits(word & (bit - U(1))))
                    score += impacts[U(start + rank)] * times
            else:
                while cursor + 8 < stop and postings[U(cursor + 8)] <= document:
                    cursor += 8
                while cursor + 1 < stop and postings[U(cursor)] < document:
                    cursor += 1
                if postings[U(cursor)] == document:
                    score += impacts[U(cursor)] * times
            kept[U(count)], scores[U(count)] = document, score
            count += score + left >= threshold
        later[term, CURSOR] = cursor
    return count


@kernel
def _gather_lists(lists: Lists, slots: Array, weights: Array, table: Array) -> int:
    """Fill ``table`` with the lists that this shard has, greatest bound first."""
    count = 0
    for term in range(len(slots)):
        slot = slots[term]
        if slot >= 0:
            bound, at = np.int64(lists[3][slot]) * weights[term], count
            while at and table[at - 1, BOUND] < bound:
                for column in range(4):
                    table[at, column] = table[at - 1, column]
                at -= 1
            table[at, SLOT], table[at, WEIGHT], table[at, BOUND] = slot, weights[term], bound
            table[at, CURSOR] = lists[0][slot]
            count += 1
    return count


@kernel
def search(
    lists: Lists, query_indptr: Array, slots: Array, weights: Array, floors: Array, out: tuple[Array, Array]
) -> int:
    """Each query's best documents in this shard, as a heap in a row of ``out``, which starts as zeros.

    Nothing below a query's floor is wanted. Returns the number of postings read.
    """
    indptr, postings, impacts, _, kth, _, bitmaps, _ = lists
    table = np.empty((len(slots), 4), np.int64)
    chunk = (np.empty(_CHUNK, np.int32), np.empty(_CHUNK, np.int64))
    entered = np.full(bitmaps.shape[1] * 64, -1, np.int32)
    read = 0
    for query in range(len(floors)):
        first, last = query_indptr[query], query_indptr[query + 1]
        count = _gather_lists(lists, slots[first:last], weights[first:last], table)
        scores, documents = out[0][query], out[1][query]
        threshold, left = max(1, floors[query]), 0
        for term in range(count):
            left += table[term, BOUND]
            # One list alone has that many documents with at least this score.
            threshold = max(threshold, np.int64(kth[table[term, SLOT]]) * table[term, WEIGHT])
        for term in range(count):
            if left < threshold:
                break
            left -= table[term, BOUND]
            for later in range(term + 1, count):
                table[later, CURSOR] = indptr[table[later, SLOT]]
            slot, rest = table[term, SLOT], table[term + 1 : count]
            read += indptr[slot + 1] - indptr[slot]
            for start in range(indptr[slot], indptr[slot + 1], _CHUNK):
                stop = min(start + _CHUNK, indptr[slot + 1])
                found = _survivors(
                    lists, rest, left, threshold, postings[start:stop], impacts[start:stop], table[term, WEIGHT], chunk
                )
                for at in range(found):
                    document, score = chunk[0][U(at)], chunk[1][U(at)]
                    if _beats(scores, documents, score, document) and entered[U(document)] != query:
                        entered[U(document)] = query
                        _sink(scores, documents, len(scores), score, document)
                threshold = max(threshold, scores[0])
    return read


@kernel
def route(
    query_indptr: Array, holders: Array, bounds: Array, packets: Array, here: int, out: tuple[Array, Array]
) -> None:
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


@kernel
def relay(
    lists: Lists,
    queries: tuple[Array, Array, Array],
    packets: Array,
    remote: Array,
    documents: Array,
    values: Array,
    launching: bool,
    out: tuple[Array, Array, Array],
) -> None:
    """Add this shard's later lists to each packet's documents, and keep those that can still reach its threshold."""
    query_indptr, slots, weights = queries
    table = np.empty((len(slots), 4), np.int64)
    for packet in range(len(packets)):
        query, start, stop = packets[packet, QUERY], packets[packet, START], packets[packet, STOP]
        own, last = query_indptr[query] + packets[packet, TERM], query_indptr[query + 1]
        count = _gather_lists(lists, slots[own + 1 : last], weights[own + 1 : last], table)
        left, at = remote[packet] + table[:count, BOUND].sum(), out[0][packet]
        weight, threshold = weights[own] if launching else 1, packets[packet, THRESHOLD]
        rest = (out[1][at:], out[2][at:])
        out[0][packet + 1] = at + _survivors(
            lists, table[:count], left, threshold, documents[start:stop], values[start:stop], weight, rest
        )


@kernel
def best(indptr: Array, documents: Array, scores: Array, add: bool, totals: Array, out: tuple[Array, Array]) -> None:
    """Each group's best documents, as heaps. A document that comes twice gets the sum, or the greater score."""
    for group in range(len(indptr) - 1):
        for at in range(indptr[group], indptr[group + 1]):
            document = U(documents[U(at)])
            totals[document] = totals[document] + scores[U(at)] if add else max(totals[document], scores[U(at)])
        heap_scores, heap_documents = out[0][group], out[1][group]
        for document in documents[indptr[group] : indptr[group + 1]]:
            score = totals[U(document)]
            totals[U(document)] = 0
            if score and _beats(heap_scores, heap_documents, score, document):
                _sink(heap_scores, heap_documents, len(heap_scores), score, document)


@kernel
def sort_heaps(all_scores: Array, all_documents: Array) -> None:
    for row in range(len(all_scores)):
        scores, documents = all_scores[row], all_documents[row]
        for size in range(len(scores) - 1, 0, -1):
            score, document = scores[size], documents[size]
            scores[size], documents[size] = scores[0], documents[0]
            _sink(scores, documents, size, score, document)

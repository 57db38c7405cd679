"""The posting lists that one worker holds."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dask_ballast.workloads.supersteps.compiled import Array, first_of_each, ranges
from dask_ballast.workloads.text import kernels

# An impact is one term's BM25 score in one document, times this. It is below 32, so it fits 31 bits.
SCALE = 2**26
# A list with one document in this many gets a bitmap, which then costs at most 1.5 times the list.
_BITMAP_DENSITY = 64


@dataclass(frozen=True)
class Postings:
    """Ordered by term, then by document."""

    terms: Array
    documents: Array
    impacts: Array

    def __sizeof__(self) -> int:
        return self.terms.nbytes + self.documents.nbytes + self.impacts.nbytes

    def take(self, chosen: Array) -> Postings:
        return Postings(self.terms[chosen], self.documents[chosen], self.impacts[chosen])

    @staticmethod
    def joined(parts: list[Postings]) -> Postings:
        whole = Postings(*map(np.concatenate, zip(*((p.terms, p.documents, p.impacts) for p in parts), strict=True)))
        return whole.take(np.argsort(whole.terms.astype(np.int64) << 32 | whole.documents, kind="stable"))

    def lists(self) -> tuple[Array, Array]:
        """The distinct terms, and where each one's list starts and ends."""
        starts = np.flatnonzero(first_of_each(self.terms))
        return self.terms[starts], np.append(starts, len(self.terms))


class Shard:
    """Lists by term. Document ``d`` here is ``d * stride + offset`` in the corpus."""

    def __init__(
        self, terms: Array, lists: tuple[Array, Array, Array], kth: Array, numbering: tuple[int, int, int]
    ) -> None:
        self.terms = terms
        self.indptr, self.documents, self.impacts = lists
        self.kth = kth
        self.document_count, self.stride, self.offset = numbering
        long = np.diff(self.indptr) * _BITMAP_DENSITY >= self.document_count
        bitmap_of = np.where(long, np.cumsum(long) - 1, -1).astype(np.int32)
        shape = (int(long.sum()), self.document_count // 64 + 1)
        self.maxima, bitmaps, ranks = (
            np.empty(len(terms), np.int32),
            np.zeros(shape, np.uint64),
            np.zeros(shape, np.int32),
        )
        kernels.index_lists(*lists, bitmap_of, (self.maxima, bitmaps, ranks))
        self.lists: kernels.Lists = (*lists, self.maxima, kth, bitmap_of, bitmaps, ranks)

    @staticmethod
    def of(postings: Postings, top: int, document_count: int, stride: int = 1, offset: int = 0) -> Shard:
        terms, indptr = postings.lists()
        lists = (indptr, postings.documents, postings.impacts)
        return Shard(terms, lists, kth_impacts(indptr, postings.impacts, top), (document_count, stride, offset))

    def __sizeof__(self) -> int:
        return self.terms.nbytes + sum(array.nbytes for array in self.lists)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Without the bitmaps, which are quicker to rebuild than to send."""
        return Shard, (self.terms, self.lists[:3], self.kth, (self.document_count, self.stride, self.offset))

    def slots(self, terms: Array) -> Array:
        """Each term's place among the lists, or -1."""
        if not len(self.terms):
            return np.full(len(terms), -1)
        found = np.minimum(np.searchsorted(self.terms, terms), len(self.terms) - 1)
        return np.where(self.terms[found] == terms, found, -1)

    def subset(self, terms: Array) -> Shard:
        slots = np.unique(self.slots(terms))
        slots = slots[slots >= 0]
        indptr, entries = ranges(self.indptr, slots)
        lists = (indptr, self.documents[entries], self.impacts[entries])
        return Shard(self.terms[slots], lists, self.kth[slots], (self.document_count, self.stride, self.offset))


def kth_impacts(indptr: Array, impacts: Array, top: int) -> Array:
    """The ``top``-th greatest impact of each list, or 0 if it is shorter: a threshold known before any search."""
    kth = np.zeros(len(indptr) - 1, np.int32)
    for slot in np.flatnonzero(np.diff(indptr) >= top):
        kth[slot] = np.partition(impacts[indptr[slot] : indptr[slot + 1]], -top)[-top]
    return kth

"""The posting lists that one worker holds."""

from __future__ import annotations

import numpy as np

from dask_ballast.workloads.supersteps.compiled import Array, ranges
from dask_ballast.workloads.text import kernels
from dask_ballast.workloads.text.postings import Postings

# An impact is one term's BM25 score in one document, times SCALE. Scores are below 32, so impacts fit 31 bits.
SCALE = 2**26
# A list with one document in this many gets a bitmap, which then costs at most 1.5 times the list.
_BITMAP_DENSITY = 64
# A shard with one term in this many finds its lists in a table, which is ten times as fast as a search.
_DIRECT_DENSITY = 16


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
        self.lists: kernels.Lists = (self.documents, self.impacts, bitmaps, ranks)
        self._heads: kernels.Heads = (self.indptr, self.maxima, kth, bitmap_of)
        self.has_bitmap = long
        # The last entry stands for all greater terms.
        direct = len(terms) and len(terms) * _DIRECT_DENSITY > terms[-1]
        self._slot_of = np.full(terms[-1] + 2 if direct else 0, -1, np.int32)
        if direct:
            self._slot_of[terms] = np.arange(len(terms))

    @staticmethod
    def of(postings: Postings, top: int, documents: int, offset: int = 0, stride: int = 1) -> Shard:
        """The shard of these postings. ``documents`` is the number in the whole corpus."""
        kth = np.zeros(len(postings.terms), np.int32)
        long, impacts = postings.greatest(top, 1)
        kth[np.searchsorted(postings.terms, long)] = impacts
        lists = (postings.indptr, postings.documents, postings.values)
        return Shard(postings.terms, lists, kth, (-(-documents // stride), stride, offset))

    def __sizeof__(self) -> int:
        return sum(array.nbytes for array in (self.terms, self._slot_of, *self.lists, *self._heads))

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Pickle without the bitmaps, which are faster to rebuild than to send."""
        lists = (self.indptr, self.documents, self.impacts)
        return Shard, (self.terms, lists, self.kth, (self.document_count, self.stride, self.offset))

    def slots(self, terms: Array) -> Array:
        """Each term's place among the lists, or -1."""
        if len(self._slot_of):
            return self._slot_of.take(terms, mode="clip")
        if not len(self.terms):
            return np.full(len(terms), -1, np.int32)
        found = np.minimum(np.searchsorted(self.terms, terms), len(self.terms) - 1)
        return np.where(self.terms[found] == terms, found, -1).astype(np.int32)

    def look_up(self, terms: Array, weights: Array) -> Array:
        """A row for each term, with the columns that ``kernels`` names."""
        table = np.zeros((len(terms), kernels.COLUMNS), np.int64)
        kernels.look_up(self._heads, self.slots(terms), weights, table)
        return table

    def subset(self, terms: Array) -> Shard:
        slots = np.unique(self.slots(terms))
        slots = slots[slots >= 0]
        indptr, entries = ranges(self.indptr, slots)
        lists = (indptr, self.documents[entries], self.impacts[entries])
        return Shard(self.terms[slots], lists, self.kth[slots], (self.document_count, self.stride, self.offset))

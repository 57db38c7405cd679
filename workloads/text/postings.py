"""Posting lists as CSR arrays. Operations work on a slice at a time, to need little temporary memory."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from dask_ballast.workloads.supersteps.compiled import Array, first_of_each

_SLICE_POSTINGS = 2**17
_LARGEST = np.int32(2**31 - 1)


@dataclass(frozen=True)
class Postings:
    """A list for each term, in the order of its documents. Values are counts at first, and impacts once weighed."""

    terms: Array
    indptr: Array
    documents: Array
    values: Array

    def __sizeof__(self) -> int:
        return self.terms.nbytes + self.indptr.nbytes + self.documents.nbytes + self.values.nbytes

    @staticmethod
    def of(terms: Array, documents: Array, values: Array) -> Postings:
        """Build lists from parallel arrays in which equal terms are adjacent."""
        starts = np.flatnonzero(first_of_each(terms))
        return Postings(terms[starts].astype(np.int32), np.append(starts, len(terms)), documents, values)

    @staticmethod
    def from_pieces(lengths: Array, pieces: Iterable[Postings], dtype: np.dtype[np.generic]) -> Postings:
        """Build lists of known final ``lengths``, by appending each piece's postings to their term's list."""
        ends = np.cumsum(lengths)
        cursors, total = ends - lengths, int(lengths.sum())
        documents, values = np.empty(total, np.int32), np.empty(total, dtype)
        for piece in pieces:
            places = piece.spread(cursors[piece.terms]) + piece.positions()
            documents[places], values[places] = piece.documents, piece.values
            cursors[piece.terms] += piece.lengths
        terms = np.flatnonzero(lengths).astype(np.int32)
        return Postings(terms, np.append(0, ends[terms]), documents, values)

    @property
    def lengths(self) -> Array:
        return np.diff(self.indptr)

    def spread(self, per_list: Array) -> Array:
        """Repeat each list's value for each of its postings."""
        return np.repeat(per_list, self.lengths)

    def positions(self) -> Array:
        """Each posting's position in its list."""
        return np.asarray(np.arange(len(self.documents)) - self.spread(self.indptr[:-1]))

    def keys(self, low: Array) -> Array:
        """Sort keys that keep the lists apart, and order each list by ``low``."""
        return np.asarray(self.spread(np.arange(len(self.terms)) << 32) | low)

    def slices(self) -> Iterator[Postings]:
        """Views of about ``_SLICE_POSTINGS`` postings each. No list is split."""
        cuts = np.searchsorted(self.indptr, np.arange(0, len(self.documents), _SLICE_POSTINGS))
        for first, last in itertools.pairwise(np.unique(np.append(cuts, len(self.terms)))):
            start, stop = self.indptr[first], self.indptr[last]
            indptr = self.indptr[first : last + 1] - start
            yield Postings(self.terms[first:last], indptr, self.documents[start:stop], self.values[start:stop])

    def greatest(self, step: int, count: int) -> tuple[Array, Array]:
        """Each list's values at the descending ranks ``step``, ``2 * step``, ... ``count * step``, with their terms."""
        terms, values = [np.empty(0, np.int32)], [np.empty(0, np.int32)]
        for piece in self.slices():
            ranks = piece.positions() + 1
            wanted = (ranks % step == 0) & (ranks <= step * count)
            terms.append(piece.spread(piece.terms)[wanted])
            values.append(_LARGEST - np.sort(piece.keys(_LARGEST - piece.values))[wanted].astype(np.int32))
        return np.concatenate(terms), np.concatenate(values)


@dataclass(frozen=True)
class ShufflePart:
    """The pieces of lists that one worker sends to another in the shuffle that builds the index."""

    pieces: list[Postings]

    def __sizeof__(self) -> int:
        return sum(piece.__sizeof__() for piece in self.pieces)


def joined(parts: list[ShufflePart]) -> Postings:
    pieces = [piece for part in parts for piece in part.pieces]
    lengths = np.zeros(max((piece.terms[-1] + 1 for piece in pieces), default=0), np.int64)
    for piece in pieces:
        lengths[piece.terms] += piece.lengths
    whole = Postings.from_pieces(lengths, pieces, np.result_type(np.uint8, *{piece.values.dtype for piece in pieces}))
    for piece in whole.slices():
        order = np.argsort(piece.keys(piece.documents), kind="stable")
        piece.documents[:], piece.values[:] = piece.documents[order], piece.values[order]
    return whole


def split_by_worker(pieces: Iterable[tuple[Postings, Array]], workers: int) -> list[ShufflePart]:
    """Split postings by worker. Each piece comes with the worker for each of its postings."""
    parts = [ShufflePart([]) for _ in range(workers)]
    for piece, owners in pieces:
        order, terms = np.argsort(owners.astype(np.uint16), kind="stable"), piece.spread(piece.terms)
        for part, chosen in zip(parts, np.split(order, np.cumsum(np.bincount(owners))[:-1]), strict=False):
            if len(chosen):
                part.pieces.append(Postings.of(terms[chosen], piece.documents[chosen], piece.values[chosen]))
    return parts

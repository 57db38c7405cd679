"""Posting lists as arrays. Whatever is done to them is done a slice at a time, so it needs little memory of its own."""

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
        """From a term for each posting, with equal terms together."""
        starts = np.flatnonzero(first_of_each(terms))
        return Postings(terms[starts].astype(np.int32), np.append(starts, len(terms)), documents, values)

    @staticmethod
    def poured(lengths: Array, pieces: Iterable[Postings], dtype: np.dtype[np.generic]) -> Postings:
        """Each piece's lists are appended to those of their terms, whose final ``lengths`` are known."""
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
        return np.repeat(per_list, self.lengths)

    def positions(self) -> Array:
        """Of each posting in its list."""
        return np.asarray(np.arange(len(self.documents)) - self.spread(self.indptr[:-1]))

    def keys(self, low: Array) -> Array:
        """Sorting these orders each list by ``low``."""
        return np.asarray(self.spread(np.arange(len(self.terms)) << 32) | low)

    def slices(self) -> Iterator[Postings]:
        """Views of whole lists."""
        cuts = np.searchsorted(self.indptr, np.arange(0, len(self.documents), _SLICE_POSTINGS))
        for first, last in itertools.pairwise(np.unique(np.append(cuts, len(self.terms)))):
            start, stop = self.indptr[first], self.indptr[last]
            indptr = self.indptr[first : last + 1] - start
            yield Postings(self.terms[first:last], indptr, self.documents[start:stop], self.values[start:stop])

    def greatest(self, step: int, count: int) -> tuple[Array, Array]:
        """Each list's values of the ranks ``step``, twice that, and so on up to ``count`` times: terms and values."""
        terms, values = [np.empty(0, np.int32)], [np.empty(0, np.int32)]
        for piece in self.slices():
            ranks = piece.positions() + 1
            wanted = (ranks % step == 0) & (ranks <= step * count)
            terms.append(piece.spread(piece.terms)[wanted])
            values.append(_LARGEST - np.sort(piece.keys(_LARGEST - piece.values))[wanted].astype(np.int32))
        return np.concatenate(terms), np.concatenate(values)


@dataclass(frozen=True)
class Pile:
    """Pieces of lists on their way from one worker to another."""

    pieces: list[Postings]

    def __sizeof__(self) -> int:
        return sum(piece.__sizeof__() for piece in self.pieces)


def joined(piles: list[Pile]) -> Postings:
    pieces = [piece for pile in piles for piece in pile.pieces]
    lengths = np.zeros(max((piece.terms[-1] + 1 for piece in pieces), default=0), np.int64)
    for piece in pieces:
        lengths[piece.terms] += piece.lengths
    whole = Postings.poured(lengths, pieces, np.result_type(np.uint8, *{piece.values.dtype for piece in pieces}))
    for piece in whole.slices():
        order = np.argsort(piece.keys(piece.documents), kind="stable")
        piece.documents[:], piece.values[:] = piece.documents[order], piece.values[order]
    return whole


def dealt(pieces: Iterable[tuple[Postings, Array]], workers: int) -> list[Pile]:
    """Each piece comes with the worker for each of its postings."""
    piles = [Pile([]) for _ in range(workers)]
    for piece, owners in pieces:
        order, terms = np.argsort(owners.astype(np.uint16), kind="stable"), piece.spread(piece.terms)
        for pile, its in zip(piles, np.split(order, np.cumsum(np.bincount(owners))[:-1]), strict=False):
            if len(its):
                pile.pieces.append(Postings.of(terms[its], piece.documents[its], piece.values[its]))
    return piles

"""What the workers do to build the index. Each reads every P-th document; none holds them all."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from dask_ballast.workloads.supersteps.compiled import Array, first_of_each
from dask_ballast.workloads.supersteps.hashing import mixed
from dask_ballast.workloads.text.analyzer import Analyzer, tokens
from dask_ballast.workloads.text.corpus import Corpus
from dask_ballast.workloads.text.shard import SCALE, Postings, Shard, kth_impacts

_CHUNK_TOKENS = 500_000


@dataclass(frozen=True)
class Vocabulary:
    """Terms, the number of documents that have each, and the size of those documents' part of the corpus."""

    terms: list[str]
    frequencies: Array
    documents: int
    length: int

    def __sizeof__(self) -> int:
        return 70 * len(self.terms)


@dataclass(frozen=True)
class Counted:
    """One worker's documents. Terms are numbered as its own vocabulary lists them, and impacts are counts."""

    vocabulary: Vocabulary
    chunks: list[Postings]
    lengths: Array

    def __sizeof__(self) -> int:
        return self.vocabulary.__sizeof__() + sum(chunk.__sizeof__() for chunk in self.chunks)


def count_terms(corpus: Corpus, analyzer: Analyzer, own: int, workers: int) -> Counted:
    words: defaultdict[str, int] = defaultdict(itertools.count().__next__)
    terms: defaultdict[str, int] = defaultdict(itertools.count().__next__)
    term_of_word = np.empty(0, np.int64)
    chunks, lengths = [], [np.empty(0, np.int64)]
    documents = corpus(lambda position: position % workers == own)
    while True:
        numbers: list[int] = []
        ends = []
        for document in documents:
            numbers += map(words.__getitem__, tokens(document.text))
            ends.append(len(numbers))
            if len(numbers) > _CHUNK_TOKENS:
                break
        if not ends:
            break
        new = analyzer.terms(list(itertools.islice(reversed(words), len(words) - len(term_of_word)))[::-1])
        term_of_word = np.append(
            term_of_word, np.array([-1 if term is None else terms[term] for term in new], np.int64)
        )
        term, owner = (
            term_of_word[np.array(numbers, np.int64)],
            np.repeat(np.arange(len(ends)), np.diff(ends, prepend=0)),
        )
        term, owner = term[term >= 0], owner[term >= 0]
        keys = np.sort(term << 32 | (owner + sum(map(len, lengths))))
        starts = np.flatnonzero(first_of_each(keys))
        columns = (keys[starts] >> 32, keys[starts], np.diff(starts, append=len(keys)))
        chunks.append(Postings(*(column.astype(np.int32) for column in columns)))
        lengths.append(np.bincount(owner, minlength=len(ends)))
    frequencies = np.zeros(len(terms), np.int64)
    for chunk in chunks:
        np.add.at(frequencies, chunk.terms, 1)
    all_lengths = np.concatenate(lengths)
    return Counted(Vocabulary(list(terms), frequencies, len(all_lengths), int(all_lengths.sum())), chunks, all_lengths)


def join_vocabularies(parts: list[Vocabulary]) -> Vocabulary:
    """The corpus-wide statistics, with the terms in lexicographic order."""
    frequencies: Counter[str] = Counter()
    for part in parts:
        frequencies.update(dict(zip(part.terms, part.frequencies.tolist(), strict=True)))
    terms = sorted(frequencies)
    counts = np.array([frequencies[term] for term in terms], np.int64)
    return Vocabulary(terms, counts, sum(part.documents for part in parts), sum(part.length for part in parts))


def weigh(counted: Counted, corpus: Vocabulary, k1: float, b: float) -> Postings:
    """Lucene's BM25 of every posting."""
    numbers = dict(zip(corpus.terms, itertools.count()))
    renumbered = np.array([numbers[term] for term in counted.vocabulary.terms], np.int32)
    idf = np.log1p((corpus.documents - corpus.frequencies + 0.5) / (corpus.frequencies + 0.5))
    norms = k1 * (1 - b + b * counted.lengths / (max(1, corpus.length) / corpus.documents))
    parts = [Postings(*[np.empty(0, np.int32)] * 3)]
    for chunk in counted.chunks:
        terms = renumbered[chunk.terms]
        scores = idf[terms] * (chunk.impacts / (chunk.impacts + norms[chunk.documents]))
        parts.append(Postings(terms, chunk.documents, np.maximum(1, np.rint(scores * SCALE)).astype(np.int32)))
    return Postings.joined(parts)


def local_shard(postings: Postings, top: int, documents: int, own: int, workers: int) -> Shard:
    return Shard.of(postings, top, documents // workers + 1, stride=workers, offset=own)


def term_owners(corpus: Vocabulary, workers: int, hashed: bool) -> Array:
    """Hashed, or in lexicographic ranges cut at the pivots that give each as many postings."""
    if hashed:
        return (mixed(np.arange(len(corpus.terms)), salt=3) * workers).astype(np.int32)
    middles = np.cumsum(corpus.frequencies) - corpus.frequencies / 2
    return np.asarray(middles * workers / max(1, corpus.frequencies.sum()), np.int32)


def block_owners(terms: Array, blocks: Array, workers: int, seed: int) -> Array:
    return (mixed(terms.astype(np.int64) << 32 | blocks, salt=4 + seed) * workers).astype(np.int32)


def deal_by_term(postings: Postings, owners: Array, own: int, workers: int) -> list[Postings]:
    numbered = Postings(postings.terms, postings.documents * workers + own, postings.impacts)
    return _deal(numbered, owners[postings.terms], workers)


def deal_by_block(postings: Postings, block: int, workers: int, seed: int) -> list[Postings]:
    _, indptr = postings.lists()
    ranks = np.arange(len(postings.terms)) - np.repeat(indptr[:-1], np.diff(indptr))
    return _deal(postings, block_owners(postings.terms, ranks // block, workers, seed), workers)


def _deal(postings: Postings, owners: Array, workers: int) -> list[Postings]:
    order = np.argsort(owners.astype(np.uint16), kind="stable")
    return [postings.take(part) for part in np.split(order, np.cumsum(np.bincount(owners, minlength=workers))[:-1])]


def list_bounds(postings: Postings, top: int) -> tuple[Array, Array, Array]:
    """For whole lists: the terms, their greatest impacts, and their ``top``-th greatest."""
    terms, indptr = postings.lists()
    return terms, np.maximum.reduceat(postings.impacts, indptr[:-1]), kth_impacts(indptr, postings.impacts, top)

"""The tasks that build the index. Each of P workers reads every P-th document, so none holds them all.

Postings are spooled to disk until the lists' lengths are known, and then written straight to their final positions.
Their values stay term counts, mostly of one byte, until they reach their final worker and become BM25 impacts.
"""

from __future__ import annotations

import itertools
import pickle
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import dask
import numpy as np

from dask_ballast.workloads.supersteps.compiled import Array, first_of_each
from dask_ballast.workloads.supersteps.hashing import mixed
from dask_ballast.workloads.text.analyzer import Analyzer, tokens
from dask_ballast.workloads.text.corpus import Corpus
from dask_ballast.workloads.text.postings import Postings, ShufflePart, split_by_worker
from dask_ballast.workloads.text.records import Record
from dask_ballast.workloads.text.shard import SCALE

_CHUNK_TOKENS = 250_000
# A shard samples at most this many impacts of a list, covering twice its even share of the top k.
_SAMPLED_IMPACTS = 32


@dataclass(frozen=True)
class Vocabulary:
    """Terms in lexicographic order, the number of documents that have each, and those documents' lengths."""

    terms: list[str]
    frequencies: Array
    lengths: Array

    def __sizeof__(self) -> int:
        return 70 * len(self.terms) + self.lengths.nbytes


@dataclass(frozen=True)
class Counted:
    """One worker's documents. Terms are numbered as its own vocabulary lists them."""

    vocabulary: Vocabulary
    postings: Postings

    def __sizeof__(self) -> int:
        return self.vocabulary.__sizeof__() + self.postings.__sizeof__()


@dataclass(frozen=True)
class Bounds:
    """Each list's greatest impact, and samples of its top impacts, from which the lexicon bounds the k-th greatest."""

    terms: Array
    maxima: Array
    # Each sample stands for ``step`` postings of its term with at least that impact.
    sample_terms: Array
    samples: Array
    step: int


def count_terms(corpus: Corpus, analyzer: Analyzer, own: int, workers: int) -> Counted:
    numbers: defaultdict[str, int] = defaultdict(itertools.count().__next__)
    frequencies, lengths, most = np.empty(0, np.int64), [], 0
    with tempfile.TemporaryFile(dir=dask.config.get("temporary-directory", None)) as spool:
        for chunk, chunk_lengths in _chunks(corpus(lambda position: position % workers == own), analyzer, numbers):
            pickle.dump(chunk, spool)
            frequencies = np.pad(frequencies, (0, len(numbers) - len(frequencies)))
            frequencies[chunk.terms] += chunk.lengths
            lengths.append(chunk_lengths)
            most = max(most, int(chunk.values.max(initial=0)))
        terms = sorted(numbers)
        order = np.fromiter(map(numbers.__getitem__, terms), np.int64, len(terms))
        places = np.argsort(order)
        numbers.clear()
        spool.seek(0)
        chunks = (pickle.load(spool) for _ in lengths)
        renumbered = (replace(chunk, terms=places[chunk.terms]) for chunk in chunks)
        postings = Postings.from_pieces(frequencies[order], renumbered, np.min_scalar_type(most))
    return Counted(Vocabulary(terms, frequencies[order], np.concatenate([np.empty(0, np.int32), *lengths])), postings)


def _chunks(
    documents: Iterator[Record], analyzer: Analyzer, terms: defaultdict[str, int]
) -> Iterator[tuple[Postings, Array]]:
    """The postings and the lengths of the next documents. New terms get their numbers from ``terms``."""
    words: defaultdict[str, int] = defaultdict(itertools.count().__next__)
    term_of_word, first = np.empty(0, np.int64), 0
    while True:
        numbers: list[int] = []
        ends = []
        for document in documents:
            numbers += map(words.__getitem__, tokens(document.text))
            ends.append(len(numbers))
            if len(numbers) > _CHUNK_TOKENS:
                break
        if not ends:
            return
        new = analyzer.terms(list(itertools.islice(reversed(words), len(words) - len(term_of_word)))[::-1])
        term_of_word = np.append(
            term_of_word, np.array([-1 if term is None else terms[term] for term in new], np.int64)
        )
        term = term_of_word[np.array(numbers, np.int64)]
        owner = np.repeat(np.arange(len(ends)), np.diff(ends, prepend=0))
        term, owner = term[term >= 0], owner[term >= 0]
        keys = np.sort(term << 32 | (owner + first))
        starts = np.flatnonzero(first_of_each(keys))
        counts = np.diff(starts, append=len(keys)).astype(np.uint32)
        chunk = Postings.of(keys[starts] >> 32, keys[starts].astype(np.int32), counts)
        yield chunk, np.bincount(owner, minlength=len(ends)).astype(np.int32)
        first += len(ends)


def join_vocabularies(parts: list[Vocabulary]) -> Vocabulary:
    """The corpus-wide statistics."""
    frequencies: Counter[str] = Counter()
    lengths = np.empty(sum(len(part.lengths) for part in parts), np.int32)
    for own, part in enumerate(parts):
        frequencies.update(dict(zip(part.terms, part.frequencies.tolist(), strict=True)))
        lengths[own :: len(parts)] = part.lengths
    terms = sorted(frequencies)
    return Vocabulary(terms, np.array([frequencies[term] for term in terms], np.int64), lengths)


def renumbered(counted: Counted, corpus: Vocabulary) -> Postings:
    """The postings with corpus-wide term numbers. Both vocabularies are sorted, so no list moves."""
    own = set(counted.vocabulary.terms)
    here = np.fromiter(map(own.__contains__, corpus.terms), bool, len(corpus.terms))
    return replace(counted.postings, terms=np.flatnonzero(here).astype(np.int32))


def weigh(postings: Postings, corpus: Vocabulary, k1: float, b: float, offset: int = 0, stride: int = 1) -> Postings:
    """Lucene's BM25 of every posting. Document ``d`` here is ``d * stride + offset`` in the corpus."""
    documents = len(corpus.lengths)
    idf = np.log1p((documents - corpus.frequencies + 0.5) / (corpus.frequencies + 0.5))
    norms = k1 * (1 - b + b * corpus.lengths[offset::stride] / (max(1, int(corpus.lengths.sum())) / documents))
    weighed = replace(postings, values=np.empty(len(postings.values), np.int32))
    for piece, out in zip(postings.slices(), weighed.slices(), strict=True):
        scores = piece.spread(idf[piece.terms]) * (piece.values / (piece.values + norms[piece.documents]))
        out.values[:] = np.maximum(1, np.rint(scores * SCALE))
    return weighed


def bounds(weighed: Postings, corpus: Vocabulary, top: int, parts: int) -> Bounds:
    """The bounds of this worker's lists, where each whole list is divided among ``parts`` workers."""
    step = top if parts == 1 else -(-2 * top // (_SAMPLED_IMPACTS * parts))
    terms, samples = weighed.greatest(step, min(_SAMPLED_IMPACTS, -(-top // step)))
    long = corpus.frequencies[terms] >= top
    return Bounds(
        weighed.terms, np.maximum.reduceat(weighed.values, weighed.indptr[:-1]), terms[long], samples[long], step
    )


def term_owners(corpus: Vocabulary, workers: int, hashed: bool) -> Array:
    """Each term's worker: by hash, or by lexicographic ranges with equal numbers of postings."""
    if hashed:
        return (mixed(np.arange(len(corpus.terms)), salt=3) * workers).astype(np.int32)
    middles = np.cumsum(corpus.frequencies) - corpus.frequencies / 2
    return np.asarray(middles * workers / max(1, corpus.frequencies.sum()), np.int32)


def block_owners(terms: Array, blocks: Array, workers: int, seed: int) -> Array:
    return (mixed(terms.astype(np.int64) << 32 | blocks, salt=4 + seed) * workers).astype(np.int32)


def split_by_term(postings: Postings, owners: Array, own: int, workers: int) -> list[ShufflePart]:
    pieces = (replace(piece, documents=piece.documents * workers + own) for piece in postings.slices())
    return split_by_worker(((piece, piece.spread(owners[piece.terms])) for piece in pieces), workers)


def split_by_block(postings: Postings, block: int, workers: int, seed: int) -> list[ShufflePart]:
    def owners(piece: Postings) -> Array:
        return block_owners(piece.spread(piece.terms), piece.positions() // block, workers, seed)

    return split_by_worker(((piece, owners(piece)) for piece in postings.slices()), workers)

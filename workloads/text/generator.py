"""Seeded documents and queries whose words follow Zipf's law."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from dask_ballast.workloads.text.records import Record, Wanted

_LETTERS = np.array(list("abcdefghijklmnopqrstuvwxyz"))
_CHUNK_DOCUMENTS = 1000
# People rarely search for the very commonest words.
_UNSEARCHED = 20


@lru_cache(maxsize=2)
def _words(count: int, seed: int) -> NDArray[np.object_]:
    """Distinct words, commonest first. As in real languages, a few letters begin most of them."""
    random = np.random.default_rng([seed, 0])
    odds = 1 / (np.arange(26) + 3)
    initials = random.choice(_LETTERS, count, p=odds / odds.sum())
    digits = random.permutation(count)[:, None] // 26 ** np.arange(6) % 26
    return np.array([initial + "".join(rest) for initial, rest in zip(initials, _LETTERS[digits], strict=True)], object)


def _zipf(random: np.random.Generator, count: int, size: int, first: int = 0) -> NDArray[np.int64]:
    """Ranks from ``first`` to below ``count``, each about as likely as one over its rank."""
    ranks = (first + 1) * ((count + 1) / (first + 1)) ** random.random(size)
    return np.minimum(ranks.astype(np.int64) - 1, count - 1)


@dataclass(frozen=True)
class ZipfCorpus:
    documents: int
    vocabulary: int
    length: int
    seed: int

    def __call__(self, wanted: Wanted) -> Iterator[Record]:
        words = _words(self.vocabulary, self.seed)
        for start in range(0, self.documents, _CHUNK_DOCUMENTS):
            random = np.random.default_rng([self.seed, 1, start])
            lengths = 1 + random.poisson(
                random.gamma(4, self.length / 4, min(_CHUNK_DOCUMENTS, self.documents - start))
            )
            ranks = np.split(_zipf(random, self.vocabulary, lengths.sum()), np.cumsum(lengths)[:-1])
            for position, document in enumerate(ranks, start):
                if wanted(position):
                    yield Record("the generated corpus", f"d{position}", " ".join(words[document]))


def zipf_queries(words: list[str], count: int, skewed: bool, seed: int) -> list[Record]:
    """Queries of one to four of ``words``, which come commonest first.

    Skewed ones use only words that start with the four commonest letters.
    """
    if skewed:
        letters = {letter for letter, _ in Counter(word[0] for word in words).most_common(4)}
        words = [word for word in words if word[0] in letters]
    random = np.random.default_rng([seed, 2])
    lengths = random.integers(1, 5, count)
    ranks = _zipf(random, len(words), lengths.sum(), first=min(_UNSEARCHED, len(words) // 10))
    return [
        Record("the generated queries", f"q{position}", " ".join(words[rank] for rank in query))
        for position, query in enumerate(np.split(ranks, np.cumsum(lengths)[:-1]), 1)
    ]

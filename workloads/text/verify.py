"""One plain pass over the corpus: it checks the file, and scores a sample of the queries by brute force."""

from __future__ import annotations

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from dask_ballast.workloads.supersteps.compiled import Array
from dask_ballast.workloads.text.analyzer import Analyzer, tokens
from dask_ballast.workloads.text.records import Record

# Impacts are rounded to 2 ** -26, and a query may have hundreds.
_TOLERANCE = 1e-5


class Reference:
    def __init__(self, documents: Iterable[Record], analyzer: Analyzer, queries: dict[int, str]) -> None:
        self._queries = {
            number: [term for term in analyzer.terms(tokens(text)) if term] for number, text in queries.items()
        }
        wanted = {term for terms in self._queries.values() for term in terms}
        self._postings: defaultdict[str | None, array[int]] = defaultdict(lambda: array("i"))
        self.ids: list[str] = []
        term_of: dict[str, str | None] = {}
        lengths = []
        for number, document in enumerate(documents):
            words = tokens(document.text)
            if new := [word for word in set(words) if word not in term_of]:
                term_of.update(zip(new, analyzer.terms(new), strict=True))
            counts = Counter(map(term_of.__getitem__, words))
            for term in wanted.intersection(counts):
                self._postings[term].extend((number, counts[term]))
            lengths.append(len(words) - counts[None])
            self.ids.append(document.id)
        self._lengths = np.array(lengths)

    @property
    def sampled(self) -> list[int]:
        return list(self._queries)

    def scores(self, query: int, k1: float, b: float) -> Array:
        """Every document's BM25 score for the query."""
        scores = np.zeros(len(self._lengths))
        for term in self._queries[query]:
            documents, counts = np.array(self._postings[term], int).reshape(-1, 2).T
            idf = math.log(1 + (len(scores) - len(documents) + 0.5) / (len(documents) + 0.5))
            scores[documents] += (
                idf * counts / (counts + k1 * (1 - b + b * self._lengths[documents] / self._lengths.mean()))
            )
        return scores


def is_exact(documents: Array, scores: Array, expected: Array, top: int) -> bool:
    best = -np.sort(-expected[expected > 0])[:top]
    return (
        len(best) == len(documents) == len(set(documents))
        and np.allclose(scores, best, rtol=0, atol=_TOLERANCE)
        and np.allclose(scores, expected[documents], rtol=0, atol=_TOLERANCE)
    )


def is_possible(documents: Array, scores: Array, expected: Array) -> bool:
    """A truncated merge may miss a part of a score, and never adds to one."""
    return bool((scores <= expected[documents] + _TOLERANCE).all())


def recall(documents: Array, expected: Array, top: int) -> float | None:
    """The share of the true best that was found. A document that ties with the last of them counts."""
    best = -np.sort(-expected[expected > 0])[:top]
    return float((expected[documents] >= best[-1] - _TOLERANCE).sum() / len(best)) if len(best) else None

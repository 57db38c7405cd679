"""Query planning: turns query texts into terms, weights and initial score thresholds, using the lexicon."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from dask_ballast.workloads.supersteps.compiled import Array, first_of_each
from dask_ballast.workloads.text.analyzer import Analyzer, tokens
from dask_ballast.workloads.text.lexicon import Lexicon
from dask_ballast.workloads.text.messages import QueryPlan


def plan_for(texts: Sequence[str], first: int, lexicon: Lexicon, analyzer: Analyzer) -> QueryPlan:
    """Plan the queries, numbered from ``first``. A query without a known term is left out."""
    words = [tokens(text) for text in texts]
    flat = list(itertools.chain.from_iterable(words))
    if analyzer != Analyzer():
        distinct = list(set(flat))
        term_of = dict(zip(distinct, analyzer.terms(distinct), strict=True))
        # No term is a space, so that stands for a stop word.
        flat = [" " if term is None else term for term in map(term_of.__getitem__, flat)]
    numbers, rows = lexicon.spellings.numbers(flat), np.repeat(np.arange(len(words)), list(map(len, words)))
    keys, weights = np.unique((rows << 32 | numbers)[numbers >= 0], return_counts=True)
    rows, terms = keys >> 32, keys.astype(np.int32)
    order = np.lexsort((-weights * lexicon.maxima[terms], rows))
    terms, weights = terms[order], weights[order]
    starts = np.flatnonzero(first_of_each(rows))
    floors = np.maximum.reduceat(lexicon.kth[terms] * weights, starts)
    queries = (rows[starts] + first).astype(np.int32)
    return QueryPlan(queries, floors, np.append(starts, len(rows)), terms, weights.astype(np.int32))


def posting_counts(plan: QueryPlan, lexicon: Lexicon) -> Array:
    """The total length of each query's posting lists."""
    return np.add.reduceat(lexicon.frequencies[plan.terms], plan.indptr[:-1], dtype=np.int64)


def essential_lists(plan: QueryPlan, lexicon: Lexicon) -> Array:
    """Flag MaxScore's essential lists: those whose bound, plus the later lists', reaches the query's floor.

    The other lists are only probed for documents found elsewhere.
    """
    sums = np.append(0, np.cumsum(lexicon.maxima[plan.terms].astype(np.int64) * plan.weights))
    return np.asarray(np.repeat(sums[plan.indptr[1:]] - plan.floors, np.diff(plan.indptr)) >= sums[:-1])

"""The broker: turns queries into plans, and gives each the ranker with the least pending work."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dask_ballast.workloads.supersteps.compiled import Array, first_of_each
from dask_ballast.workloads.text.analyzer import Analyzer, tokens
from dask_ballast.workloads.text.messages import Plan


@dataclass(frozen=True)
class Lexicon:
    """All that the broker knows of the index: a few numbers for each term."""

    numbers: dict[str, int]
    frequencies: Array
    # The greatest and the k-th greatest impact of each whole list; zeros under the local layout.
    maxima: Array
    kth: Array
    # A bit for each worker that holds some of the list.
    holder_bits: Array


class Broker:
    def __init__(self, lexicon: Lexicon, analyzer: Analyzer, workers: int, top: int) -> None:
        self._lexicon = lexicon
        self._analyzer = analyzer
        self._workers = workers
        self._top = top
        self._pending: dict[int, Array] = {}

    def plan(self, batch: int, first: int, texts: Sequence[str]) -> Plan:
        """For the queries numbered from ``first``. One without a known word is left out."""
        lexicon = self._lexicon
        rows, terms, weights = self._terms(texts)
        bounds = lexicon.maxima[terms].astype(np.int64) * weights
        order = np.lexsort((-bounds, rows))
        terms, weights, bounds = terms[order], weights[order], bounds[order]
        starts = np.flatnonzero(first_of_each(rows))
        holders = np.unpackbits(lexicon.holder_bits[terms], axis=1, count=self._workers).view(bool)
        floors = np.maximum.reduceat(lexicon.kth[terms] * weights, starts)
        postings = lexicon.frequencies[terms] / holders.sum(axis=1)
        rankers = self._rankers(batch, postings @ holders, np.logical_or.reduceat(holders, starts).sum(axis=1))
        queries = (rows[starts] + first).astype(np.int32)
        return Plan(queries, rankers, floors, np.append(starts, len(rows)), terms, weights, bounds, holders)

    def postings(self, plan: Plan) -> Array:
        """The length of each query's lists."""
        return np.diff(np.append(0, np.cumsum(self._lexicon.frequencies[plan.terms]))[plan.indptr])

    def answered(self, batch: int) -> None:
        del self._pending[batch]

    def _terms(self, texts: Sequence[str]) -> tuple[Array, Array, Array]:
        """Each query's distinct known terms, and how often it has each."""
        words = [tokens(text) for text in texts]
        flat = list(itertools.chain.from_iterable(words))
        distinct = list(set(flat))
        known = self._lexicon.numbers
        number_of = {
            word: known.get(term or "", -1) for word, term in zip(distinct, self._analyzer.terms(distinct), strict=True)
        }
        terms = np.fromiter(map(number_of.__getitem__, flat), np.int64, len(flat))
        rows = np.repeat(np.arange(len(words)), list(map(len, words)))
        keys, weights = np.unique((rows << 32 | terms)[terms >= 0], return_counts=True)
        return keys >> 32, keys.astype(np.int32), weights

    def _rankers(self, batch: int, searching: Array, senders: Array) -> Array:
        """Work is counted in postings to read and hits to merge."""
        pending = sum(self._pending.values(), searching)
        loads = sorted(zip(pending.tolist(), itertools.count()))
        rankers = []
        for merging in (senders * self._top).tolist():
            load, worker = loads[0]
            heapq.heapreplace(loads, (load + merging, worker))
            rankers.append(worker)
        chosen = np.array(rankers, np.uint16)
        self._pending[batch] = searching + np.bincount(chosen, senders * self._top, self._workers)
        return chosen

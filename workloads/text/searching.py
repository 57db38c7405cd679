"""Searches one shard for a plan's queries, relays candidates through it, and picks the best hits."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from dask_ballast.workloads.supersteps.compiled import Array, first_of_each
from dask_ballast.workloads.text import kernels
from dask_ballast.workloads.text.broker import essential_lists
from dask_ballast.workloads.text.kernels import END, FIRST, QUERY, START, STOP, THRESHOLD, Pair
from dask_ballast.workloads.text.lexicon import Lexicon
from dask_ballast.workloads.text.messages import Packets, QueryPlan, ScoredDocuments
from dask_ballast.workloads.text.shard import Shard

# "whole": every score is complete where it is made. "relay": candidates go round the lists' holders.
# "truncated": each worker sends its own best, and the ranker adds them up.
Scoring = Literal["whole", "relay", "truncated"]
# The destination of candidates whose scores are complete: the worker that merges their query's hits.
RANKER = -1


@dataclass(frozen=True)
class Ring:
    """The workers round which candidates are relayed, as one home sees them."""

    lexicon: Lexicon
    workers: int
    home: int

    def routes(self, plan: QueryPlan, packets: Array) -> Pair:
        """Each packet's next worker, and the most that the lists still ahead of it can add."""
        holders = self.lexicon.holders(plan.terms, self.workers)
        bounds = self.lexicon.maxima[plan.terms].astype(np.int64) * plan.weights
        routes = (np.empty(len(packets), np.int64), np.empty(len(packets), np.int64))
        kernels.route(plan.indptr, holders, bounds, packets, self.home, routes)
        return routes


class Search:
    """A search of one shard. The constructor looks up the lists; ``thresholds`` rise with hits found or received."""

    def __init__(self, shard: Shard, plan: QueryPlan) -> None:
        self._shard, self._plan = shard, plan
        self._table = shard.look_up(plan.terms, plan.weights)
        self._chunk = (np.empty(kernels.CHUNK, np.int32), np.empty(kernels.CHUNK, np.int64))
        self.thresholds = plan.floors.copy()
        self.postings = 0

    def pre_rank(self, top: int, ring: Ring | None = None) -> tuple[Pair, list[tuple[int, Packets]]]:
        """Heaps of the best documents by this shard's lists alone; and, in a ring, candidates for the next workers."""
        shard, plan = self._shard, self._plan
        packets, routes, capacities = self._initial_packets(ring) if ring else _NO_PACKETS
        starts = np.cumsum(capacities) - capacities
        for words in (1, 2):
            # A heap sets a threshold only when full. The spare slot prevents that in a shard with fewer than ``top``
            # documents.
            heaps = _heaps(len(plan.queries), min(top, shard.document_count + 1))
            scratch = (self._chunk, np.zeros(shard.document_count, np.int32))
            cursors, spans, out = (
                starts.copy(),
                np.zeros((len(packets), 2), np.int64),
                _candidate_buffers(capacities.sum(), words),
            )
            queries = (plan.indptr, self._table, self.thresholds)
            if (read := kernels.search(shard.lists, queries, heaps, scratch, routes, (cursors, spans, out))) >= 0:
                break
        self.postings += read
        onward = []
        for worker in np.flatnonzero(cursors > starts).tolist():
            chosen = (routes[0] == worker) & (spans[:, 1] > spans[:, 0])
            table, filled = packets[chosen], slice(starts[worker], cursors[worker])
            table[:, THRESHOLD], table[:, START:] = self.thresholds[table[:, QUERY]], spans[chosen] - starts[worker]
            onward.append((worker, self._packed(table, out, filled)))
        return heaps, onward

    def ranked(self, heaps: Pair) -> ScoredDocuments:
        hits = _ranked(self._plan.queries, heaps)
        return ScoredDocuments(hits.queries, hits.documents * self._shard.stride + self._shard.offset, hits.scores)

    def relay(self, packets: Packets, ring: Ring) -> Iterator[tuple[int, Packets]]:
        """The surviving candidates for each next worker, and for the ``RANKER``."""
        table = packets.table.copy()
        table[:, QUERY] = rows = np.searchsorted(self._plan.queries, table[:, QUERY].astype(np.int32))
        np.maximum.at(self.thresholds, rows, table[:, THRESHOLD])
        table[:, THRESHOLD] = self.thresholds[rows]
        following, remote = ring.routes(self._plan, table)
        lists, queries = self._shard.lists, (self._plan.indptr, self._table)
        for worker in np.unique(following).tolist():
            chosen, bounds = table[following == worker], remote[following == worker]
            most, ends = int((chosen[:, STOP] - chosen[:, START]).sum()), np.empty(len(chosen), np.int64)
            self.postings += most
            for words in (1, 2):
                candidates, out = (packets.documents, packets.words), _candidate_buffers(most, words)
                if kernels.relay(lists, queries, chosen, bounds, candidates, self._chunk, (ends, out)) >= 0:
                    break
            chosen[:, START], chosen[:, STOP] = np.append(0, ends[:-1]), ends
            if ends[-1]:
                yield worker, self._packed(chosen[chosen[:, START] < ends], out, slice(ends[-1]))

    def _initial_packets(self, ring: Ring) -> tuple[Array, Pair, Array]:
        """An empty packet for each term, its route, and the most candidates that each worker could get."""
        plan = self._plan
        packets = np.zeros((len(plan.terms), STOP + 1), np.int64)
        packets[:, QUERY] = rows = np.repeat(np.arange(len(plan.queries)), np.diff(plan.indptr))
        packets[:, kernels.TERM], packets[:, kernels.ORIGIN] = np.arange(len(rows)) - plan.indptr[rows], ring.home
        following, remote = ring.routes(plan, packets)
        # A list split into blocks has its bound counted both here and ahead, so the search may read a non-essential
        # list. Its candidates are not relayed.
        following[~essential_lists(plan, ring.lexicon)] = RANKER
        capacities = np.bincount(following + 1, self._table[:, END] - self._table[:, FIRST], ring.workers + 1)[1:]
        return packets, (following, remote), capacities.astype(np.int64)

    def _packed(self, table: Array, out: Pair, filled: slice) -> Packets:
        table[:, QUERY] = self._plan.queries[table[:, QUERY]]
        return Packets(table, out[0][filled], np.ascontiguousarray(out[1][:, filled]))


_NONE = np.empty(0, np.int64)
_NO_PACKETS = (np.empty((0, STOP + 1), np.int64), (_NONE, _NONE), _NONE)


def best_per_query(hits: ScoredDocuments, top: int, scoring: Scoring) -> ScoredDocuments:
    if not len(hits.queries):
        return hits
    if (np.diff(hits.queries) < 0).any():
        hits = hits.take(np.argsort(hits.queries, kind="stable"))
    indptr = np.append(np.flatnonzero(first_of_each(hits.queries)), len(hits.queries))
    heaps = _heaps(len(indptr) - 1, min(top, int(np.diff(indptr).max())))
    totals = np.zeros(0 if scoring == "whole" else hits.documents.max() + 1, np.int64)
    kernels.best(indptr, (hits.documents, hits.scores), scoring == "truncated", totals, heaps)
    return _ranked(hits.queries[indptr[:-1]], heaps)


def _candidate_buffers(candidates: int, words: int) -> Pair:
    """Output buffers for candidates. Only the pages that are written take memory."""
    return np.empty(candidates, np.int32), np.empty((words, candidates), np.uint32)


def _heaps(count: int, size: int) -> Pair:
    return np.zeros((count, size), np.int32), np.zeros((count, size), np.int64)


def _ranked(queries: Array, heaps: Pair) -> ScoredDocuments:
    count = np.count_nonzero(heaps[1])
    columns = np.empty(count, np.int32), np.empty(count, np.int32), np.empty(count, np.int64)
    kernels.drain(queries, heaps, columns)
    return ScoredDocuments(*columns)

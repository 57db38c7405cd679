"""The messages between workers in a query run. Queries are identified by their number in the run."""

from __future__ import annotations

from dataclasses import dataclass, field, fields

import numpy as np

from dask_ballast.workloads.supersteps.compiled import Array, ranges
from dask_ballast.workloads.text.kernels import QUERY, START, STOP


class _Arrays:
    def __sizeof__(self) -> int:
        return sum(getattr(self, column.name).nbytes for column in fields(self))  # type: ignore[arg-type]


@dataclass(frozen=True)
class QueryPlan(_Arrays):
    """Queries in ascending order, each with its terms, greatest corpus-wide bound first."""

    queries: Array
    # Each query's initial threshold: a lower bound on the score of its k-th best document.
    floors: Array
    indptr: Array
    terms: Array
    weights: Array

    def where(self, keep: Array) -> QueryPlan:
        rows = np.flatnonzero(keep)
        indptr, entries = ranges(self.indptr, rows)
        return QueryPlan(self.queries[rows], self.floors[rows], indptr, self.terms[entries], self.weights[entries])

    @staticmethod
    def joined(parts: list[QueryPlan]) -> QueryPlan:
        columns = zip(*((p.queries, p.floors, np.diff(p.indptr), p.terms, p.weights) for p in parts), strict=True)
        queries, floors, lengths, terms, weights = map(np.concatenate, columns)
        return QueryPlan(queries, floors, np.append(0, np.cumsum(lengths)), terms, weights)


@dataclass(frozen=True)
class ScoredDocuments(_Arrays):
    """Scored documents of one batch, on their way to a ranker or from it."""

    queries: Array
    documents: Array
    scores: Array

    def take(self, chosen: Array | slice) -> ScoredDocuments:
        return ScoredDocuments(self.queries[chosen], self.documents[chosen], self.scores[chosen])

    @staticmethod
    def joined(parts: list[ScoredDocuments]) -> ScoredDocuments:
        parts = [NO_HITS, *parts]
        return ScoredDocuments(
            *(np.concatenate([getattr(part, column.name) for part in parts]) for column in fields(ScoredDocuments))
        )


NO_HITS = ScoredDocuments(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0, np.int64))


@dataclass(frozen=True)
class Packets(_Arrays):
    """Candidates that still lack other workers' scores. ``table`` has the columns that ``kernels`` names."""

    table: Array
    documents: Array
    # A row with the scores' low 32 bits, and one with the high bits only if needed: scores are most of the traffic.
    words: Array

    @property
    def queries(self) -> Array:
        return self.table[:, QUERY]

    def of_queries(self, queries: Array) -> Packets:
        keep = np.isin(self.queries, queries)
        table = self.table[keep]
        indptr, entries = ranges(np.append(self.table[:, START], len(self.documents)), np.flatnonzero(keep))
        table[:, START], table[:, STOP] = indptr[:-1], indptr[1:]
        return Packets(table, self.documents[entries], self.words.take(entries, axis=1))

    def hits(self) -> ScoredDocuments:
        scores = self.words[0].astype(np.int64)
        if len(self.words) > 1:
            scores |= self.words[1].astype(np.int64) << 32
        queries = np.repeat(self.queries.astype(np.int32), self.table[:, STOP] - self.table[:, START])
        return ScoredDocuments(queries, self.documents, scores)


@dataclass
class Message:
    """All that one worker sends another in a superstep. Each part comes with the number of its batch."""

    plans: list[tuple[int, QueryPlan]] = field(default_factory=list)
    packets: list[tuple[int, Packets]] = field(default_factory=list)
    hits: list[tuple[int, ScoredDocuments]] = field(default_factory=list)
    # The batches for which the sender sent more work to any worker.
    unfinished: set[int] = field(default_factory=set)
    # Only in the message to the broker: about how many postings of work the sender gave each home.
    loads: list[float] = field(default_factory=list)

    def __sizeof__(self) -> int:
        return sum(part.__sizeof__() for _, part in (*self.plans, *self.packets, *self.hits))

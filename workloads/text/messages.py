"""What the broker and the workers send each other. Queries are known by their number in the run."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from dask_ballast.workloads.supersteps.compiled import Array, ranges
from dask_ballast.workloads.text.kernels import QUERY, START, STOP


class _Arrays:
    def __sizeof__(self) -> int:
        return sum(getattr(self, column.name).nbytes for column in fields(self))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Plan(_Arrays):
    """Queries in ascending order, each with its terms, greatest corpus-wide bound first."""

    queries: Array
    rankers: Array
    # A score that the query's last answer is known to reach.
    floors: Array
    indptr: Array
    terms: Array
    weights: Array
    bounds: Array
    # For each term of each query, which workers hold some of its list.
    holders: Array

    def where(self, keep: Array) -> Plan:
        rows = np.flatnonzero(keep)
        indptr, entries = ranges(self.indptr, rows)
        per_term = (self.terms[entries], self.weights[entries], self.bounds[entries], self.holders[entries])
        return Plan(self.queries[rows], self.rankers[rows], self.floors[rows], indptr, *per_term)

    @property
    def visits(self) -> Array:
        """For each query, which workers it goes to."""
        return np.logical_or.reduceat(self.holders, self.indptr[:-1], axis=0)


@dataclass(frozen=True)
class Hits(_Arrays):
    """Scored documents of one batch, on their way to a ranker or from it."""

    queries: Array
    documents: Array
    scores: Array

    def take(self, chosen: Array) -> Hits:
        return Hits(self.queries[chosen], self.documents[chosen], self.scores[chosen])

    @staticmethod
    def joined(parts: list[Hits]) -> Hits:
        parts = [NO_HITS, *parts]
        return Hits(*(np.concatenate([getattr(part, column.name) for part in parts]) for column in fields(Hits)))


NO_HITS = Hits(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0, np.int64))


@dataclass(frozen=True)
class Packets(_Arrays):
    """Candidates that still lack other workers' scores. ``table`` has the columns that ``kernels`` names."""

    table: Array
    documents: Array
    scores: Array

    def of_queries(self, queries: Array) -> Packets:
        keep = np.isin(self.table[:, QUERY], queries)
        if keep.all():
            return self
        table = self.table[keep]
        indptr, entries = ranges(np.append(self.table[:, START], len(self.documents)), np.flatnonzero(keep))
        table[:, START], table[:, STOP] = indptr[:-1], indptr[1:]
        return Packets(table, self.documents[entries], self.scores[entries])

    def __reduce__(self) -> tuple[Any, ...]:
        """Nearly all partial scores fit 32 bits, and they are most of the traffic."""
        narrow = self.scores.max(initial=0) < 2**32
        return _widened, (self.table, self.documents, self.scores.astype(np.uint32) if narrow else self.scores)


def _widened(table: Array, documents: Array, scores: Array) -> Packets:
    return Packets(table, documents, scores.astype(np.int64, copy=False))


@dataclass
class Message:
    """All that one worker sends another in a superstep. Each part comes with the number of its batch."""

    packets: list[tuple[int, Packets]] = field(default_factory=list)
    hits: list[tuple[int, Hits]] = field(default_factory=list)

    def __sizeof__(self) -> int:
        return sum(part.__sizeof__() for _, part in (*self.packets, *self.hits))

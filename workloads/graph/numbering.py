"""Numbers a graph's vertices from 0 in the order of their ids, so that ties by number are ties by id."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dask_ballast.store.errors import BallastError
from dask_ballast.workloads.graph.source import EdgeBatch, Ids, IdsTooLarge, Source
from dask_ballast.workloads.supersteps.compiled import Array, first_of_each

MAX_VERTICES = 2**31 - 2
# Integer ids are dense if their range is at most this many times their count.
_DENSE = 8


class Numbering:
    def __init__(self, source: Source) -> None:
        self.ids: Any = source.id_range
        if self.ids is None:
            try:
                self.ids = distinct_ids(source)
            except IdsTooLarge:
                source.text_ids = True
                self.ids = distinct_ids(source)
        self._text = source.text_ids
        if not 0 < len(self) <= MAX_VERTICES:
            raise BallastError(f"{source}: has {len(self):,} vertices; a graph may have from 1 to {MAX_VERTICES:,}")

    def __len__(self) -> int:
        return len(self.ids)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Numbering) and np.array_equal(self.ids, other.ids)

    def __sizeof__(self) -> int:
        return int(getattr(self.ids, "nbytes", 0))

    def edges(self, source: Source, weighted: bool, symmetric: bool) -> Iterator[EdgeBatch]:
        """The source's edges with vertex numbers in place of ids. Where the file has no weights, each weighs 1."""
        source.text_ids = self._text
        for batch in source.batches(weighted):
            tails, heads = self._numbers(batch.sources), self._numbers(batch.targets)
            weights = np.ones(len(tails)) if weighted and batch.weights is None else batch.weights
            yield EdgeBatch(tails, heads, weights)
            if symmetric:
                yield EdgeBatch(heads, tails, weights)

    def find(self, ids: Sequence[int | str]) -> list[int | None]:
        """The number of each id, whether it is written as an integer or as text."""
        if self._text:
            import pyarrow as pa
            import pyarrow.compute as pc

            return list(pc.index_in(pa.array(map(str, ids), pa.string()), value_set=self.ids).to_pylist())
        found: list[int | None] = []
        for given in ids:
            try:
                number = int(self._numbers(np.array([int(given)], np.int64))[0])
            except (ValueError, OverflowError):
                number = -1
            found.append(number if 0 <= number < len(self) and self.ids[number] == int(given) else None)
        return found

    def ids_of(self, numbers: Array) -> Any:
        if isinstance(self.ids, range):
            return numbers.astype(np.int64) + self.ids.start
        if not self._text:
            return self.ids[numbers]
        ids = self.ids.take(numbers)
        unsigned = _all_integers(self.ids) and int(self.ids[0].as_py()) >= 0 and int(self.ids[-1].as_py()) < 2**64
        return (ids.cast("uint64") if unsigned and int(self.ids[-1].as_py()) >= 2**63 else ids).to_pandas()

    def _numbers(self, ids: Ids) -> Array:
        if isinstance(self.ids, range):
            return np.asarray(ids - self.ids.start, np.int32)
        if self._text:
            import pyarrow.compute as pc

            return np.asarray(pc.index_in(ids, value_set=self.ids))
        # Ids that lie close together are looked up in a table, which is ten times as quick as a search.
        if (span := int(self.ids[-1]) - int(self.ids[0]) + 1) <= _DENSE * len(ids):
            table = np.zeros(span, np.int32)
            table[self.ids - self.ids[0]] = np.arange(len(self.ids), dtype=np.int32)
            return np.asarray(table.take(ids - self.ids[0], mode="clip"))
        return np.asarray(np.searchsorted(self.ids, ids), np.int32)


def distinct_ids(source: Source) -> Ids:
    columns = itertools.chain(source.lone_vertices(), (ids for edges in source.batches(False) for ids in edges[:2]))
    parts: list[Ids] = []
    for column in columns:
        parts.append(column)
        # Deduplicate only when the new ids outnumber the known ones, which bounds both time and memory.
        if sum(map(len, parts[1:])) > max(len(parts[0]), 1_000_000):
            parts = [_unique(parts, source.text_ids)]
    if not parts:
        return ()
    ids = _unique(parts, source.text_ids)
    if not source.text_ids:
        return ids
    if _all_integers(ids):
        return ids.take(sorted(range(len(ids)), key=[int(text) for text in ids.to_pylist()].__getitem__))
    return ids.sort()


def _unique(parts: list[Ids], text: bool) -> Ids:
    if text:
        import pyarrow as pa

        return pa.chunked_array(parts).unique()
    ordered = np.concatenate(parts)
    if len(ordered) and (span := int(ordered.max()) - (least := int(ordered.min())) + 1) <= _DENSE * len(ordered):
        seen = np.zeros(span, bool)
        seen[ordered - least] = True
        return np.flatnonzero(seen) + least
    ordered.sort()
    return ordered[first_of_each(ordered)]


def _all_integers(ids: Ids) -> bool:
    import pyarrow.compute as pc

    return bool(pc.all(pc.match_substring_regex(ids, r"^-?[1-9]\d{0,99}$|^0$")).as_py())

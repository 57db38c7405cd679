"""Estimates the work left after MaxScore pruning, from the lists' lengths and histograms of their impacts.

No posting is read: a document's scores in two lists are taken to be independent, so their sum is a convolution.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from dask_ballast.workloads.text.shard import Shard

Vector = NDArray[np.float64]
# Query terms co-occur more often than by chance. The odds ratio is unknown, so work is estimated for several.
ODDS = (1, 4, 16)
WORK = ("scanned", "bitmap probes", "list probes", "skipped", "heap changes", "bitmap hits", "survivors")
# The bins in a list's histogram, and the levels into which a query's greatest one-list score is quantised.
_BINS, _LEVELS = 64, 48
# The search updates its threshold every ``_CHUNK`` postings. Over a long list, the average threshold is the one reached
# after ``_SHARE_SEEN`` of it.
_CHUNK, _SHARE_SEEN = 128, 0.4


class _List(NamedTuple):
    length: int
    # The share of its postings at each level of score.
    shares: Vector
    has_bitmap: bool


class Pruning:
    def __init__(self, shard: Shard, top: int) -> None:
        self._shard, self._top = shard, top
        self._histograms: dict[int, tuple[Vector, Vector]] = {}

    def expected(self, slots: NDArray[np.int64], weights: NDArray[np.int64]) -> Vector:
        """``WORK`` for each of the ``ODDS``, for one query's lists."""
        shard = self._shard
        bounds = shard.maxima[slots].astype(float) * weights
        level, lists = max(1.0, bounds.max()) / _LEVELS, []
        for at in np.argsort(-bounds, kind="stable"):
            shares, impacts = self._histogram(slot := int(slots[at]))
            by_level = np.bincount(np.rint(impacts * weights[at] / level).astype(int), shares).astype(float)
            lists.append(_List(shard.indptr[slot + 1] - shard.indptr[slot], by_level, shard.has_bitmap[slot]))
        floor = round((shard.kth[slots].astype(float) * weights).max() / level)
        return np.concatenate([self._search(lists, floor, odds) for odds in ODDS])

    def _histogram(self, slot: int) -> tuple[Vector, Vector]:
        if slot not in self._histograms:
            shard = self._shard
            impacts = shard.impacts[shard.indptr[slot] : shard.indptr[slot + 1]]
            counts, edges = np.histogram(impacts, _BINS, (0, max(1, shard.maxima[slot])))
            self._histograms[slot] = counts / len(impacts), edges[1:] - edges[1] / 2
        return self._histograms[slot]

    def _search(self, lists: list[_List], threshold: int, odds: float) -> Vector:
        lengths = np.array([term_list.length for term_list in lists], float)
        bitmaps = np.array([term_list.has_bitmap for term_list in lists])
        chances = odds * lengths / (self._shard.document_count + (odds - 1) * lengths)
        left = np.append(np.cumsum([len(term_list.shares) - 1 for term_list in reversed(lists)])[::-1], 0)
        scored, work = np.zeros(left[0] + 1), np.zeros(len(WORK))
        for at, first in enumerate(lists):
            if left[at] < threshold:
                break
            # Its documents by score, after each later list.
            stages = [first.shares * first.length]
            for later, chance in zip(lists[at + 1 :], chances[at + 1 :], strict=True):
                gains = later.shares * chance
                gains[0] += 1 - chance
                stages.append(np.convolve(stages[-1], gains))
            whole = np.pad(stages[-1], (0, len(scored) - len(stages[-1])))
            usual = max(threshold, self._kth(scored + whole * _SHARE_SEEN * max(0, 1 - _CHUNK / first.length)))
            alive = np.minimum.accumulate(
                [stage[max(0, usual - rest) :].sum() for stage, rest in zip(stages, left[at + 1 :], strict=True)]
            )
            probes, dense = alive[:-1], bitmaps[at + 1 :]
            skipped = (lengths[at + 1 :] * np.minimum(1, probes))[~dense].sum()
            changes = self._top * np.log1p(whole[threshold:].sum() / self._top)
            hits = (probes * chances[at + 1 :])[dense].sum()
            work += (first.length, probes[dense].sum(), probes[~dense].sum(), skipped, changes, hits, alive[-1])
            scored += whole
            threshold = max(threshold, self._kth(scored))
        return work

    def _kth(self, by_level: Vector) -> int:
        return len(by_level) - 1 - int(np.searchsorted(np.cumsum(by_level[::-1]), self._top))

"""Answers groups of queries on one core and times each of the five phases, to calibrate ``query_model``."""

from __future__ import annotations

import pickle
import time
from collections.abc import Sequence
from typing import IO

import numpy as np

from dask_ballast.workloads.supersteps.compiled import Array
from dask_ballast.workloads.supersteps.submitting import AtOnce
from dask_ballast.workloads.text.blocks import BLOCK_BYTES, POSTING_BYTES, BlockFile
from dask_ballast.workloads.text.broker import plan_for
from dask_ballast.workloads.text.building import IndexSpec, add_index
from dask_ballast.workloads.text.messages import QueryPlan
from dask_ballast.workloads.text.searching import Search, best_per_query
from dask_ballast.workloads.text.server import Report
from dask_ballast.workloads.text.shard import Shard


class Sequential:
    def __init__(self, spec: IndexSpec) -> None:
        (shard,), (self._lexicon,) = add_index(AtOnce(), spec, [""], "")
        self.shard: Shard = shard
        self.top, self._analyzer = spec.top, spec.analyzer

    def plan(self, texts: Sequence[str]) -> QueryPlan:
        return plan_for(texts, 0, self._lexicon, self._analyzer)

    def cpu_seconds(self, plan: QueryPlan) -> dict[str, float]:
        report = Report(clock=time.thread_time)
        with report.phase("read"):
            search = Search(self.shard, plan)
        with report.phase("accumulate"):
            heaps, _ = search.pre_rank(self.top)
        with report.phase("sort"):
            hits = search.ranked(heaps)
        with report.phase("transfer"):
            hits = pickle.loads(pickle.dumps(hits))
        with report.phase("merge"):
            best_per_query(hits, self.top, "whole")
        return dict(report.seconds)

    def on_disk(self, file: IO[bytes]) -> BlockFile:
        return BlockFile(file, np.column_stack([self.shard.documents, self.shard.impacts]).data.cast("B"))

    def blocks(self, plan: QueryPlan) -> tuple[Array, Array]:
        """Each list's first block in the file of ``on_disk``, and its number of blocks."""
        slots = self.shard.slots(plan.terms)
        first = self.shard.indptr[slots] * POSTING_BYTES // BLOCK_BYTES
        return first, -(-self.shard.indptr[slots + 1] * POSTING_BYTES // BLOCK_BYTES) - first

"""Answers a few queries with one RPC to each worker, where each has the complete scores of its own documents."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dask_ballast.workloads.supersteps.direct import DirectGroup
from dask_ballast.workloads.text.analyzer import Analyzer
from dask_ballast.workloads.text.broker import plan_for
from dask_ballast.workloads.text.lexicon import Lexicon
from dask_ballast.workloads.text.messages import ScoredDocuments
from dask_ballast.workloads.text.searching import Search
from dask_ballast.workloads.text.shard import Shard

# These limits keep searches short, since they run on a worker's event loop.
MOST_QUERIES, MOST_HITS = 32, 2000


def search(group: DirectGroup, texts: Sequence[str], top: int, analyzer: Analyzer) -> ScoredDocuments:
    rows = [row for answer in group.call(_search_shard, texts, top, analyzer) for row in answer]
    queries, documents, scores = np.array(rows, np.int64).reshape(-1, 3).T
    order = np.lexsort((documents, -scores, queries))
    ranks = np.arange(len(order)) - np.searchsorted(queries[order], queries[order])
    return ScoredDocuments(queries, documents, scores).take(order[ranks < top])


def _search_shard(shard: Shard, lexicon: Lexicon, texts: Sequence[str], top: int, analyzer: Analyzer) -> list[object]:
    """Rows of query, document and score, as lists, which travel faster than small arrays."""
    if not len((plan := plan_for(texts, 0, lexicon, analyzer)).queries):
        return []
    found = Search(shard, plan)
    hits = found.ranked(found.pre_rank(top)[0])
    return list(zip(hits.queries.tolist(), hits.documents.tolist(), hits.scores.tolist(), strict=True))

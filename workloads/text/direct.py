"""Answers a few queries with one RPC to each worker, avoiding the 20 ms of scheduler overhead of a round."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from distributed import Client, Worker

from dask_ballast.workloads.text.analyzer import Analyzer
from dask_ballast.workloads.text.broker import plan_for
from dask_ballast.workloads.text.messages import ScoredDocuments
from dask_ballast.workloads.text.searching import Search

# These limits keep searches short, since they run on a worker's event loop.
MOST_QUERIES, MOST_HITS = 32, 2000
_HANDLER = "ballast_search"


class Direct:
    """Searches an index in which each worker has the complete scores of its own documents."""

    def __init__(
        self, client: Client, addresses: Sequence[str], keys: Sequence[Sequence[Any]], analyzer: Analyzer
    ) -> None:
        self._client, self._addresses, self._keys = client, addresses, keys
        self._analyzer = analyzer.stemmer, analyzer.stopwords
        client.run(_install_handler, workers=list(addresses))

    def search(self, texts: Sequence[str], top: int) -> ScoredDocuments | None:
        """The top hits, or None if a worker or its shard is gone. The caller then runs a round, which rebuilds it."""
        answers = self._client.sync(self._ask_all, list(texts), top)
        if not all(isinstance(answer, list | tuple) for answer in answers):
            return None
        queries, documents, scores = (
            np.array([*itertools.chain(*column)], np.int64) for column in zip(*answers, strict=True)
        )
        order = np.lexsort((documents, -scores, queries))
        ranks = np.arange(len(order)) - np.searchsorted(queries[order], queries[order])
        return ScoredDocuments(queries, documents, scores).take(order[ranks < top])

    async def _ask_all(self, texts: list[str], top: int) -> list[Any]:
        calls = [
            getattr(self._client.rpc(address), _HANDLER)(keys=keys, texts=texts, top=top, analyzer=self._analyzer)
            for address, keys in zip(self._addresses, self._keys, strict=True)
        ]
        # Use a timeout, since Dask retries a connection to a dead worker for half a minute.
        asked = [asyncio.ensure_future(call) for call in calls]
        _, late = await asyncio.wait(asked, timeout=1)
        for call in late:
            call.cancel()
        return [None if call in late or call.exception() else call.result() for call in asked]


def _install_handler(dask_worker: Worker) -> None:
    # Dask logs a handler's name, which a partial lacks.
    dask_worker.handlers[_HANDLER] = lambda **asked: _answer(dask_worker, **asked)


def _answer(worker: Worker, keys: Sequence[Any], texts: Sequence[str], top: int, analyzer: Sequence[str]) -> Any:
    if not all(tuple(key) in worker.data for key in keys):
        return None
    shard, lexicon = (worker.data[tuple(key)] for key in keys)
    if not len((plan := plan_for(texts, 0, lexicon, Analyzer(*analyzer))).queries):  # type: ignore[arg-type]
        return [], [], []
    search = Search(shard, plan)  # type: ignore[arg-type]
    hits = search.ranked(search.pre_rank(top)[0])
    return hits.queries.tolist(), hits.documents.tolist(), hits.scores.tolist()

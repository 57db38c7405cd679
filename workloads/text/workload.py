"""The query workload, from its settings to its checked result."""

from __future__ import annotations

import itertools
from collections import Counter
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
from distributed import Client

from dask_ballast.store.errors import BallastError
from dask_ballast.workloads.inputs.locating import stamp
from dask_ballast.workloads.inputs.reading import ReadOptions
from dask_ballast.workloads.supersteps.compiled import Array
from dask_ballast.workloads.text import costs, verify
from dask_ballast.workloads.text.analyzer import Analyzer, tokens
from dask_ballast.workloads.text.building import IndexSpec
from dask_ballast.workloads.text.corpus import Corpus, open_corpus
from dask_ballast.workloads.text.generator import ZipfCorpus, zipf_queries
from dask_ballast.workloads.text.library import Index, default_batch, hit_table, hits_of, spec_of
from dask_ballast.workloads.text.messages import ScoredDocuments
from dask_ballast.workloads.text.queries import accounts, read_queries
from dask_ballast.workloads.text.records import Record, distinct, everything
from dask_ballast.workloads.text.serving import Served
from dask_ballast.workloads.text.settings import GeneratedCorpus, GeneratedQueries, QuerySettings
from dask_ballast.workloads.text.shard import SCALE
from dask_ballast.workloads.text.steps import QueryOutline
from dask_ballast.workloads.workload import Measured, StepTimer, Workload

_CHECKED_QUERIES = 100
# Generated queries draw on the words of this many documents.
_SURVEYED_DOCUMENTS = 5000


@dataclass(frozen=True)
class QueryAnswer:
    names: list[str]
    served: Served
    index_seconds: float
    lexicon_bytes: int
    hits: ScoredDocuments | None = None


@lru_cache(maxsize=8)
def _read(
    corpus_given: Path | GeneratedCorpus,
    queries_given: Path | GeneratedQueries,
    analyzer: Analyzer,
    seed: int,
    changed: int,
    readings: tuple[ReadOptions, ReadOptions],
) -> tuple[Corpus, list[Record], verify.Reference]:
    """Read the inputs once for all variants of a sweep. ``changed`` only invalidates the cache."""
    corpus: Corpus
    queries: list[Record]
    if isinstance(corpus_given, Path):
        corpus = open_corpus(corpus_given, readings[0])
    else:
        corpus = ZipfCorpus(corpus_given.documents, corpus_given.vocabulary, corpus_given.length, seed)
    if isinstance(queries_given, Path):
        queries = read_queries(queries_given, readings[1])
    else:
        surveyed = itertools.islice(corpus(everything), _SURVEYED_DOCUMENTS)
        words = [word for word, _ in Counter(w for document in surveyed for w in tokens(document.text)).most_common()]
        queries = zipf_queries(words or [" "], queries_given.count, queries_given.skewed, seed)
    sample = {int(at): queries[int(at)].text for at in np.linspace(0, len(queries) - 1, _CHECKED_QUERIES)}
    reference = verify.Reference(distinct(corpus(everything), "document"), analyzer, sample)
    if not reference.ids:
        raise BallastError(f"{corpus_given}: has no documents; name a corpus")
    return corpus, queries, reference


class Queries(Workload):
    settings_type = QuerySettings

    def __init__(self, settings: QuerySettings, seed: int) -> None:
        self._settings = settings
        analyzer = Analyzer(settings.stemmer, settings.stopwords)
        changed = stamp(*(given for given in (settings.corpus, settings.queries) if isinstance(given, Path)))
        readings = settings.reading(), settings.reading("queries_")
        corpus, self._queries, self._reference = _read(
            settings.corpus, settings.queries, analyzer, seed, changed, readings
        )
        self._accounts = accounts(corpus, len(self._reference.ids), self._queries)
        self._texts = [query.text for query in self._queries]
        documents = len(self._reference.ids)
        self._spec = spec_of(settings, corpus, documents, seed)
        self._top = self._spec.top
        self._batch = settings.batch or default_batch(self._top)
        self._arrivals: Array = np.zeros(len(self._queries))
        if settings.rate:
            self._arrivals = (
                np.random.default_rng([seed, 3]).exponential(1 / settings.rate, len(self._queries)).cumsum()
            )
        self._truncated = settings.merge == "truncated" and settings.layout != "local"

    def inputs(self) -> list[Path]:
        return [given for given in (self._settings.corpus, self._settings.queries) if isinstance(given, Path)]

    def accounts(self) -> list[str]:
        return self._accounts

    def worker_inputs(self) -> list[Path]:
        return [corpus] if isinstance(corpus := self._settings.corpus, Path) else []

    def on_one_core(self) -> tuple[IndexSpec, list[str]]:
        """The index's spec and the query texts, for timing the queries without a cluster."""
        return replace(self._spec, layout="local"), self._texts

    def load(self, client: Client) -> Index:
        index = Index(client, self._settings)
        index.build(self._spec)
        return index

    def run(self, client: Client, loaded: Index, step: StepTimer) -> QueryAnswer:
        served = loaded.serve(self._texts, self._arrivals, self._top, self._batch, step)
        return QueryAnswer(loaded.names, served, loaded.seconds, loaded.lexicon_bytes)

    def collect(self, client: Client, answer: QueryAnswer) -> QueryAnswer:
        return replace(answer, hits=hits_of(answer.served))

    def result(self, answer: QueryAnswer) -> pd.DataFrame:
        assert answer.hits
        return hit_table(answer.hits, self._query_ids(), pd.array(self._reference.ids, dtype=str))

    def verify(self, answer: QueryAnswer) -> str | None:
        for query in self._reference.sampled:
            found = self._against_reference(answer, query)
            if not (verify.is_possible(*found) if self._truncated else verify.is_exact(*found, self._top)):
                return f"the answer to query {self._queries[query].id} differs from the verifier's"
        return None

    def measure(self, answer: QueryAnswer, steps: pd.DataFrame) -> Measured:
        queries = costs.queries(answer.served, self._arrivals)
        queries.insert(0, "query", pd.Series(self._query_ids()))
        figures = costs.figures(queries["latency_seconds"].to_numpy(), answer.served.seconds, steps)
        figures["index_seconds"] = answer.index_seconds
        if self._truncated:
            found = [self._against_reference(answer, query) for query in self._reference.sampled]
            recalls = [
                share
                for documents, _, expected in found
                if (share := verify.recall(documents, expected, self._top)) is not None
            ]
            figures["recall"] = float(np.mean(recalls)) if recalls else None
        phases = costs.phases(answer.served, answer.names, steps)
        tables = {"queries": queries, "phases": phases, "supersteps": costs.supersteps(phases, steps)}
        planning = float(phases["plan_seconds"].sum())
        outline = QueryOutline(
            top=self._top, batch=self._batch, planning_seconds=planning, lexicon_bytes=answer.lexicon_bytes
        )
        return Measured(figures, tables, outline)

    def _query_ids(self) -> pd.api.extensions.ExtensionArray:
        return pd.array([query.id for query in self._queries], dtype=str)

    def _against_reference(self, answer: QueryAnswer, query: int) -> tuple[Array, Array, Array]:
        hits = answer.hits
        assert hits
        rows = slice(*np.searchsorted(hits.queries, np.array([query, query + 1], np.int32)))
        return (
            hits.documents[rows],
            hits.scores[rows] / SCALE,
            self._reference.scores(query, self._settings.k1, self._settings.b),
        )

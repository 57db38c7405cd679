"""``load_index``: a BM25 index that stays on the workers, and the searches of it."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from dask.sizeof import sizeof
from distributed import Client

from dask_ballast.mapping.strategies.strategy import Strategy
from dask_ballast.store.errors import BallastError
from dask_ballast.workloads.inputs.frames import is_dask_frame
from dask_ballast.workloads.resident import Resident
from dask_ballast.workloads.supersteps.compiled import Array, first_of_each
from dask_ballast.workloads.supersteps.direct import DirectGroup
from dask_ballast.workloads.supersteps.exchange import WorkerGroup
from dask_ballast.workloads.supersteps.post import RoundBroken
from dask_ballast.workloads.supersteps.submitting import Superstep, finish, memory_limits
from dask_ballast.workloads.text import direct
from dask_ballast.workloads.text.analyzer import Analyzer
from dask_ballast.workloads.text.building import IndexSpec, add_index
from dask_ballast.workloads.text.corpus import Corpus, open_corpus
from dask_ballast.workloads.text.messages import ScoredDocuments
from dask_ballast.workloads.text.precompiling import precompile
from dask_ballast.workloads.text.queries import MAX_QUERIES, read_queries
from dask_ballast.workloads.text.records import OF_QUERIES, distinct, everything
from dask_ballast.workloads.text.searching import Scoring
from dask_ballast.workloads.text.server import Rules
from dask_ballast.workloads.text.serving import Served, clock_offset_of, serve_all
from dask_ballast.workloads.text.settings import MAX_DOCUMENTS, QuerySettings
from dask_ballast.workloads.text.shard import SCALE
from dask_ballast.workloads.text.steps import BROKER
from dask_ballast.workloads.text.tables import DaskCorpus, id_and_texts
from dask_ballast.workloads.upkeep import trim
from dask_ballast.workloads.validation import validated
from dask_ballast.workloads.workload import StepTimer, untimed

# By default a batch has this many queries, or fewer if it would then have more than this many hits.
_BATCH_QUERIES, _BATCH_HITS = 5000, 500_000


class Index(Resident):
    """An index on a cluster, as ``load_index`` returns it. Close it, or use it in a ``with`` block."""

    def __init__(self, client: Client, settings: QuerySettings) -> None:
        super().__init__(client)
        self._settings = settings
        self._ids: Any = ()
        self._partitioned: DaskCorpus | None = None
        self._group: WorkerGroup | None = None
        self._direct: DirectGroup | None = None

    def __repr__(self) -> str:
        return f"<Index of {len(self._ids):,} documents{'' if self._closers else ', closed'}>"

    def search(
        self, queries: Any, top: int = 10, *, batch: int | None = None, strategy: str | Strategy | None = None
    ) -> pd.DataFrame:
        """The best documents by BM25, as rows of ``query``, ``rank``, ``document`` and ``score``.

        Parameters
        ----------
        queries
            One text; a list of texts, whose ids are their positions from 0; a dict or Series from ids to texts; a
            DataFrame with ``id`` and ``text``; or the ``Path`` of a file.
        top
            How many documents for each. More than the index was loaded for builds it again.
        batch
            The queries in one superstep.
        strategy
            The strategy that maps the work, unless ``record`` or the cluster has one.
        """
        self._require_open()
        ids, texts = _queries(queries)
        for name, count in {"top": top, "batch": batch or 1}.items():
            if not (isinstance(count, int | np.integer) and count >= 1):
                raise BallastError(f"{name}: is {count!r}; give a whole number from 1")
        top, hits = min(int(top), len(self._ids)), None if texts else ScoredDocuments.joined([])
        batch, arrivals = batch or default_batch(top), np.zeros(len(texts))
        # Direct searches run no tasks, so they are not used under a strategy or a recording.
        if self._direct and not hits and top <= self._spec.top and not strategy and self._timer is untimed:
            few = len(texts) <= direct.MOST_QUERIES and len(texts) * top <= direct.MOST_HITS
            with suppress(RoundBroken):
                if few and self._scoring == "whole":
                    hits = direct.search(self._direct, texts, top, self._spec.analyzer)
                else:
                    hits = hits_of(self.serve(texts, arrivals, top, batch, untimed, self._direct))
        if not hits:
            with self._placing(strategy):
                if top > self._spec.top:
                    self.build(replace(self._spec, top=top))
                hits = hits_of(self.serve(texts, arrivals, top, batch, self._timer))
                self._enable_direct()
        return hit_table(hits, ids, self._ids)

    def build(self, spec: IndexSpec) -> None:
        """Build the index on the workers. Needs the placement plugin."""
        client, self._group, self._direct = self._client, None, None
        precompile(spec.layout)  # first here, so that local workers find the kernels in numba's cache
        client.run(precompile, spec.layout)
        limits, step, began = memory_limits(client), Superstep(client), time.perf_counter()
        self.names = names = list(limits)
        shares = self._partitioned.shares(client, step, names) if self._partitioned else None
        shards, lexicons = add_index(step, spec, names, max(limits, key=limits.__getitem__), shares)
        *held, size = step.submit([*shards, *lexicons, step.add("index-size", names[0], _size_of, lexicons[0])])
        finish(held)
        self.seconds, self.lexicon_bytes, self._spec = time.perf_counter() - began, size.result(), spec
        self._group = WorkerGroup(client, names, [held[own :: len(names)] for own in range(len(names))])
        client.run(trim)
        self._clock_offset = clock_offset_of(client, names[BROKER])

    def serve(
        self,
        texts: Sequence[str],
        arrivals: Array,
        top: int,
        batch: int,
        timer: StepTimer,
        group: DirectGroup | None = None,
    ) -> Served:
        """Answer the queries, and return the workers' reports and times. As tasks, it needs the placement plugin."""
        assert self._group
        rules = Rules(len(self.names), top, self._scoring, self._spec.analyzer)
        return serve_all(group or self._group, rules, texts, arrivals, batch, self._clock_offset, timer)

    @property
    def _scoring(self) -> Scoring:
        whole = self._spec.layout == "local" or len(self.names) == 1
        return "whole" if whole else "truncated" if self._settings.merge == "truncated" else "relay"

    def _enable_direct(self) -> None:
        assert self._group
        roster, keys = self._group.locations()
        if not self._direct or self._direct.addresses != roster.addresses:
            self._direct = DirectGroup(self._client, roster, keys)

    def _release(self) -> None:
        self._group = self._direct = self._partitioned = None


def load_index(client: Client, corpus: Any, **keys: Any) -> Index:
    """Index a corpus on the client's workers, where it stays until it is closed. A lost worker's part is rebuilt.

    Parameters
    ----------
    client
        Any Dask client whose scheduler and workers have Ballast.
    corpus
        A file or folder, or a DataFrame of pandas or Dask with the columns ``id`` and ``text``. Of a Dask DataFrame
        only the ids are gathered.
    **keys
        ``stemmer``, ``stopwords``, ``k1``, ``b``, ``layout``, ``terms``, ``block``, ``merge`` and those for reading a
        file, as in an experiment; and ``top``, the most that searches will ask for.

    Examples
    --------
    >>> corpus = pd.DataFrame({"id": [7, 8], "text": ["ballast keeps a ship steady", "a ship at sea"]})
    >>> with ballast.load_index(client, corpus) as index:
    ...     index.search("steady ship")["document"].tolist()
    [7, 8]
    """
    if stray := keys.keys() & {"queries", "batch", "rate"}:
        raise BallastError(f"{min(stray)}: is no key of an index; give queries and batch to search()")
    settings = validated(QuerySettings, {"kind": "queries", "corpus": Path(), "queries": Path()} | keys, Path.cwd(), "")
    index = Index(client, settings)
    try:
        with index._placing():
            read: Corpus = _no_documents
            if is_dask_frame(corpus):
                index._partitioned = DaskCorpus(client, corpus)
                index._ids = _own_ids(index._partitioned.ids)
            else:
                if isinstance(corpus, pd.DataFrame):
                    corpus = corpus.rename(columns=str)
                    corpus = corpus[id_and_texts(list(corpus.columns), "the DataFrame")]
                    index._ids = _own_ids(corpus.iloc[:, 0])
                read = open_corpus(path := index._file_of(corpus, "corpus"), settings.reading())
                if not isinstance(corpus, pd.DataFrame):
                    index._ids = pd.array(
                        [document.id for document in distinct(read(everything), "document")], dtype=str
                    )
                index._ship([path])
            if not 0 < len(index._ids) <= MAX_DOCUMENTS:
                raise BallastError(f"corpus: has {len(index._ids):,} documents; give from 1 to {MAX_DOCUMENTS:,}")
            index.build(spec_of(settings, read, len(index._ids), seed=0))
            index._enable_direct()
    except BaseException:
        index.close()
        raise
    return index


def spec_of(settings: QuerySettings, corpus: Corpus, documents: int, seed: int) -> IndexSpec:
    return IndexSpec(
        corpus, documents, Analyzer(settings.stemmer, settings.stopwords), settings.layout, settings.terms == "hashed",
        settings.block, settings.k1, settings.b, min(settings.top, documents), seed,
    )  # fmt: skip


def default_batch(top: int) -> int:
    return max(1, min(_BATCH_QUERIES, _BATCH_HITS // top))


def hits_of(served: Served) -> ScoredDocuments:
    answers = [answer for report in itertools.chain.from_iterable(served.reports) for answer in report.answers]
    return ScoredDocuments.joined([hits for _, hits in sorted(answers, key=lambda answer: answer[0].start)])


def hit_table(hits: ScoredDocuments, query_ids: Any, document_ids: Any) -> pd.DataFrame:
    positions = np.arange(len(hits.queries))
    ranks = positions - np.maximum.accumulate(positions * first_of_each(hits.queries)) + 1
    columns = query_ids.take(hits.queries), ranks, document_ids.take(hits.documents), hits.scores / SCALE
    return pd.DataFrame(dict(zip(("query", "rank", "document", "score"), columns, strict=True)), copy=False)


def _no_documents(wanted: object) -> Any:
    return iter(())


def _own_ids(ids: pd.Series[Any]) -> Any:
    for wrong, problem in ((ids.isna(), "has no id"), (ids.duplicated(), "repeats an id")):
        if wrong.any():
            raise BallastError(f"the DataFrame, row {wrong.to_numpy().argmax() + 1}: {problem}; give each its own")
    return ids.array.copy()


def _queries(given: Any) -> tuple[Any, list[str]]:
    """The queries' ids and texts."""
    if isinstance(given, Path):
        given = {query.id: query.text for query in read_queries(given.expanduser())}
    if isinstance(given, pd.DataFrame):
        first, *rest = id_and_texts(list((given := given.rename(columns=str)).columns), "queries", OF_QUERIES)
        given = pd.Series(
            [" ".join(row) for row in given[rest].fillna("").astype(str).to_numpy()], given[first], object
        )
    if isinstance(given, Mapping):
        given = pd.Series(given, dtype=object)
    texts = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(issubclass(kind, str) for kind in set(map(type, texts))):
        stray = next(at for at, text in enumerate(texts) if not isinstance(text, str))
        raise BallastError(f"queries: number {stray + 1} is {texts[stray]!r:.40}; give text")
    if len(texts) > MAX_QUERIES:
        raise BallastError(f"queries: are over {MAX_QUERIES:,}; search for them in parts")
    return given.index.array if isinstance(given, pd.Series) else np.arange(len(texts)), texts


def _size_of(value: object) -> int:
    """Wraps ``sizeof``, which Dask cannot always tokenize because it holds every function registered with it."""
    return int(sizeof(value))

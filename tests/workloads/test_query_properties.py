"""The index and the pipeline, run in this process on tiny corpora full of ties, against brute force."""

import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dask_ballast.workloads.supersteps.parts import Mapping, at_home
from dask_ballast.workloads.supersteps.submitting import AtOnce
from dask_ballast.workloads.text.analyzer import Analyzer, tokens
from dask_ballast.workloads.text.broker import Broker
from dask_ballast.workloads.text.building import IndexSpec, add_index
from dask_ballast.workloads.text.generator import ZipfCorpus, zipf_queries
from dask_ballast.workloads.text.messages import Hits
from dask_ballast.workloads.text.pipeline import Pipeline
from dask_ballast.workloads.text.records import Record, everything
from dask_ballast.workloads.text.server import Rules
from dask_ballast.workloads.text.shard import SCALE

LAYOUTS = ["local", "global", "random-blocks"]
texts = st.lists(st.sampled_from(["aa", "aa", "aa", "bb", "bb", "cc", "dd", "ee", "ff"]), max_size=5).map(" ".join)


def answer(documents, queries, layout, workers, top, seed=0, batch=2, scoring="relay"):
    def corpus(wanted):
        return (Record("", str(at), text) for at, text in enumerate(documents) if wanted(at))

    names, random = list(map(str, range(workers))), np.random.default_rng(seed)
    spec = IndexSpec(corpus, len(documents), Analyzer(), layout, seed % 2 == 1, 1 + seed % 7, 1.2, 0.75, top, seed)
    shards, lexicon = add_index(AtOnce(), spec, names, "0")
    pipeline = Pipeline(names, shards, Rules(workers, top, "whole" if layout == "local" else scoring))
    broker, starts, reports = Broker(lexicon, Analyzer(), workers, top), list(range(0, len(queries), batch)), []
    while starts or pipeline.batches:
        if starts:
            first = starts.pop(0)
            pipeline.admit(first, broker.plan(first, first, queries[first : first + batch]))
        table = random.integers(0, workers, (workers, 100)).astype(np.uint16) if seed % 3 else at_home(workers)
        reports += pipeline.advance(AtOnce(), Mapping(table, True))[0]
    hits = Hits.joined([part for report in reports for part in report.answers])
    found = [
        list(zip(hits.documents[hits.queries == at], hits.scores[hits.queries == at] / SCALE, strict=True))
        for at in range(len(queries))
    ]
    return found, reports


def brute_force(documents, query, top):
    counts = [Counter(text.split()) for text in documents]
    mean = sum(count.total() for count in counts) / len(counts)
    frequencies = {word: sum(word in count for count in counts) for word in query.split()}

    def impact(word, count):
        idf = math.log(1 + (len(counts) - frequencies[word] + 0.5) / (frequencies[word] + 0.5))
        return idf * count[word] / (count[word] + 1.2 * (0.25 + 0.75 * count.total() / mean))

    scores = [math.fsum(impact(word, count) for word in query.split() if word in count) for count in counts]
    return sorted(((at, score) for at, score in enumerate(scores) if score), key=lambda hit: -round(hit[1], 12))[:top]


def assert_exact(found, documents, queries, top):
    for hits, query in zip(found, queries, strict=True):
        expected = brute_force(documents, query, top)
        assert [document for document, _ in hits] == [document for document, _ in expected]
        assert [score for _, score in hits] == pytest.approx([score for _, score in expected], abs=1e-6)


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=150)
@given(
    st.lists(texts, min_size=1, max_size=30),
    st.lists(texts, min_size=1, max_size=6),
    st.integers(1, 5),
    st.integers(1, 6),
    st.integers(0, 99),
)
def test_every_layout_agrees_with_brute_force(layout, documents, queries, workers, top, seed):
    assert_exact(answer(documents, queries, layout, workers, top, seed)[0], documents, queries, top)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("seed", [0, 5])
def test_long_and_short_lists_together_are_exact_and_little_is_shipped(layout, seed):
    documents = [record.text for record in ZipfCorpus(1500, 3000, 20, seed)(everything)]
    frequencies = Counter(word for text in documents for word in set(text.split()))
    words = [word for word, _ in frequencies.most_common()]
    queries = [f"{words[at % 3]} {query.text}" for at, query in enumerate(zipf_queries(words, 60, False, seed))]
    found, reports = answer(documents, queries, layout, 3, 5, seed, batch=25)
    assert_exact(found, documents, queries, 5)
    postings = sum(frequencies[word] for query in queries for word in query.split())
    assert sum(sum(report.sent_bytes) for report in reports) < 0.3 * 12 * postings


def test_the_truncated_merge_loses_the_winner_that_the_exact_one_finds():
    documents = ["aa aa", "zz zz", "aa zz"]
    exact, truncated = (
        answer(documents, ["aa zz"], "global", 2, 1, scoring=scoring)[0] for scoring in ("relay", "truncated")
    )
    assert (exact[0][0][0], truncated[0][0][0]) == (2, 0)


def test_the_ranker_is_the_worker_with_the_least_pending_work():
    def corpus(wanted):
        return (Record("", "", "aa" if at else "zz") for at in range(500) if wanted(at))

    spec = IndexSpec(corpus, 500, Analyzer(), "global", False, 1, 1.2, 0.75, 3, 0)
    broker = Broker(add_index(AtOnce(), spec, ["a", "b"], "a")[1], Analyzer(), 2, 3)
    busy = broker.plan(0, 0, ["aa"] * 4)
    assert busy.holders.tolist() == [[True, False]] * 4
    assert busy.rankers.tolist() == [1] * 4
    assert broker.plan(1, 4, ["zz"]).rankers.tolist() == [1]
    broker.answered(0)
    assert broker.plan(2, 5, ["zz"]).rankers.tolist() == [0]


def test_tokens_are_unicode_and_languages_have_their_stems_and_stop_words():
    assert tokens("L'ÉTÉ a Sa\u0303o-Paulo, 42 x") == ["été", "são", "paulo", "42"]
    assert Analyzer("spanish", "spanish").terms(["las", "canciones", "canción"]) == [None, "cancion", "cancion"]
    assert Analyzer("portuguese", "portuguese").terms(["não", "gatos", "gato"]) == [None, "gat", "gat"]


def test_skewed_queries_start_with_four_letters():
    words = list(
        dict.fromkeys(word for record in ZipfCorpus(200, 2000, 50, 0)(everything) for word in record.text.split())
    )
    even, skewed = (
        {word[0] for query in zipf_queries(words, 500, flag, 0) for word in query.text.split()}
        for flag in (False, True)
    )
    assert len(skewed) == 4
    assert len(even) > 20

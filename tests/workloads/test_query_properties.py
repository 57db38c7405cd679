"""The index and the pipeline, run in this process on tiny corpora full of ties, against brute force."""

import itertools
import math
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dask_ballast.workloads.supersteps.in_process import run_in_process
from dask_ballast.workloads.supersteps.parts import at_home
from dask_ballast.workloads.supersteps.submitting import AtOnce
from dask_ballast.workloads.text import indexing, postings
from dask_ballast.workloads.text.analyzer import Analyzer, tokens
from dask_ballast.workloads.text.building import IndexSpec, add_index
from dask_ballast.workloads.text.generator import ZipfCorpus, zipf_queries
from dask_ballast.workloads.text.lexicon import Spellings
from dask_ballast.workloads.text.messages import ScoredDocuments
from dask_ballast.workloads.text.records import Record, everything
from dask_ballast.workloads.text.server import Rules
from dask_ballast.workloads.text.serving import Stream, serve
from dask_ballast.workloads.text.shard import SCALE
from dask_ballast.workloads.text.steps import rounds, step_command

LAYOUTS = ["local", "global", "random-blocks"]
texts = st.lists(st.sampled_from(["aa", "aa", "aa", "bb", "bb", "cc", "dd", "ee", "ff"]), max_size=5).map(" ".join)


def index_of(documents, layout, workers, top, seed=0):
    def corpus(wanted):
        return (Record("", str(at), text) for at, text in enumerate(documents) if wanted(at))

    spec = IndexSpec(corpus, len(documents), Analyzer(), layout, seed % 2 == 1, 1 + seed % 7, 1.2, 0.75, top, seed)
    return add_index(AtOnce(), spec, list(map(str, range(workers))), "0")


def answer(documents, queries, layout, workers, top, seed=0, batch=2, scoring="relay"):
    def table():
        return random.integers(0, workers, (workers, 100)).astype(np.uint16) if seed % 3 else at_home(workers)

    random, rules = np.random.default_rng(seed), Rules(workers, top, "whole" if layout == "local" else scoring)
    inputs = list(zip(*index_of(documents, layout, workers, top, seed), strict=True))
    stream = Stream(range(len(queries)), queries, np.zeros(len(queries)), batch)
    reports = [report for its, _ in run_in_process(serve, inputs, rules, stream, 0.0, tables=table) for report in its]
    hits = ScoredDocuments.joined([part for report in reports for _, part in report.answers])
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
@settings(max_examples=80)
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


@pytest.mark.parametrize("layout", LAYOUTS[1:])
def test_partial_scores_beyond_32_bits_are_relayed_whole(layout):
    documents = ["aa mm zz", "aa mm mm zz zz", "aa aa zz", *["bb nn yy"] * 9]
    queries = ["aa " * 300 + "mm " * 200 + "zz"]
    found, _ = answer(documents, queries, layout, 3, 2)
    assert [document for document, _ in found[0]] == [document for document, _ in brute_force(documents, queries[0], 2)]
    assert [score for _, score in found[0]] == pytest.approx([s for _, s in brute_force(documents, queries[0], 2)])
    assert found[0][1][1] * SCALE > 2**32


@pytest.mark.parametrize(("top", "loosest_rank"), [(5, 5), (100, 130)])
def test_a_floor_from_the_parts_of_a_list_is_near_its_true_kth_impact_and_never_above(top, loosest_rank, monkeypatch):
    # Many chunks and slices, as a large corpus has.
    monkeypatch.setattr(indexing, "_CHUNK_TOKENS", 1000)
    monkeypatch.setattr(postings, "_SLICE_POSTINGS", 700)
    documents = [record.text for record in ZipfCorpus(600, 40, 20, 0)(everything)]
    lexicon = index_of(documents, "local", 3, top)[1][0]
    words = sorted({word for text in documents for word in text.split()})
    for number, word in list(enumerate(words))[::4]:
        scores = [*(score for _, score in brute_force(documents, word, loosest_rank)), *[0] * loosest_rank]
        assert scores[loosest_rank - 1] - 1e-6 <= lexicon.kth[number] / SCALE <= scores[top - 1] + 1e-6
        assert lexicon.maxima[number] / SCALE == pytest.approx(scores[0], abs=1e-6)


def test_counting_needs_little_more_than_its_result_however_long_the_corpus(monkeypatch):
    monkeypatch.setattr(indexing, "_CHUNK_TOKENS", 2000)
    text = " ".join(f"w{at}" for at in range(100))
    tracemalloc.start()
    counted = indexing.count_terms(lambda wanted: itertools.repeat(Record("", "", text), 2000), Analyzer(), 0, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(counted.postings.documents) == 200_000
    assert peak < 200_000 * 5 + 400_000


@given(st.lists(st.text("abé語", max_size=3), unique=True), st.lists(st.text("abé語", max_size=3)))
def test_spellings_find_what_a_list_finds(known, asked):
    assert Spellings(known).numbers(asked).tolist() == [known.index(w) if w in known else -1 for w in asked]


def test_the_workers_with_the_least_pending_work_rank_the_most_queries():
    def shares(loads, table):
        return np.diff(step_command(range(100, 1100), np.array(loads, float), table, 10).cuts).tolist()

    assert shares([0, 0, 0, 0], at_home(4)) == [250] * 4
    idle, busy, swamped = shares([0, 50_000, 1e9], at_home(3))
    assert (idle + busy, swamped) == (1000, 0)
    assert idle > busy > 0
    assert shares([1e9, 0], at_home(2)[::-1]) == [1000, 0]


def test_rounds_cover_the_queries_and_none_outlasts_ten_seconds_of_arrivals():
    assert list(rounds(np.array([0, 1, 9, 11, 30.0]), 2, 10)) == [range(3), range(3, 4), range(4, 5)]
    assert list(rounds(np.zeros(5000), 500, 1000)) == [range(2000), range(2000, 4000), range(4000, 5000)]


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

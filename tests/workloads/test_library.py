"""Graphs and search from Python, on a plain cluster, against SciPy and a BM25 that is worked out here."""

import math
from collections import Counter

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from oracles import assert_same, recommendations
from scipy.sparse import coo_array, csgraph
from support import cluster_client, kill, quick_to_collect, until, wait_for_restart

import dask_ballast as ballast

CHANCE = np.random.default_rng(0)
EDGES = np.unique(3 * (300 * CHANCE.random((3000, 2)) ** 2).astype(int) + 5, axis=0)
FRAME = pd.DataFrame(EDGES, columns=["source", "target"]).assign(weight=CHANCE.integers(1, 9, len(EDGES)))
WORDS = [f"word{at}" for at in range(60)]
CORPUS = pd.DataFrame(
    {"id": 7 * np.arange(200), "text": [" ".join(CHANCE.choice(WORDS, 3 + at % 17)) for at in range(200)]}
)
QUERIES = ["word1 word2", "nothing", "word7", "word3 word3 word59"]


@pytest.fixture(scope="module")
def client():
    with cluster_client("2x1GB") as client:
        yield quick_to_collect(client)


def in_form(frame, form, folder):
    if form == "file":
        frame.to_parquet(folder / "input.parquet")
        return str(folder / "input.parquet")
    return dd.from_pandas(frame, npartitions=3) if form == "dask" else frame


def distances():
    matrix = coo_array((FRAME["weight"], (FRAME["source"], FRAME["target"])), shape=(1000, 1000))
    return csgraph.dijkstra(matrix.tocsr(), indices=5)[np.unique(EDGES)]


def is_left_plain(client):
    until(lambda: not any(client.has_what().values()))
    return "ballast-placement" not in client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.plugins))


@pytest.mark.parametrize("form", ["pandas", "dask", "file"])
def test_a_graph_answers_call_after_call_and_leaves_nothing_behind(client, tmp_path, form):
    with ballast.load_graph(client, in_form(FRAME, form, tmp_path)) as graph:
        assert_same(
            graph.run("tfr", sources=np.array([5, 8]), strategy="round-robin"), recommendations(EDGES, [5, 8], "tfr")
        )
        assert graph.run("sssp", sources=5, model="dpm")["value"].tolist() == distances().tolist()
        assert graph.run("tfr", sources={"highest_degree": 1})["source"][0] == FRAME["source"].mode()[0]
    assert is_left_plain(client)
    with pytest.raises(ballast.BallastError, match="closed"):
        graph.run("pagerank")


@pytest.mark.parametrize("form", ["pandas", "dask"])
def test_text_ids_come_back_and_a_lost_workers_part_is_rebuilt(client, tmp_path, form):
    named = FRAME.assign(
        source="v" + FRAME["source"].astype(str), target=("v" + FRAME["target"].astype(str)).astype("category")
    )
    with ballast.load_graph(client, in_form(named, form, tmp_path)) as graph:
        before = graph.run("sssp", sources="v5")
        wait_for_restart(client, "w1", kill(client, "w1"))
        with ballast.record(client, "location", store=tmp_path) as run:
            after = graph.run("sssp", sources="v5")
    assert (
        after.set_index("vertex")["value"][[f"v{each}" for each in np.unique(EDGES)]].tolist() == distances().tolist()
    )
    pd.testing.assert_frame_equal(before, after)
    assert "graph-traverse" in set(run.tasks["prefix"])
    assert run.steps["step"].nunique() > 2


def bm25(query, top):
    documents = [Counter(text.split()) for text in CORPUS["text"]]
    mean, scores = np.mean([each.total() for each in documents]), []
    for words in documents:
        having = {word: sum(word in each for each in documents) for word in query.split()}
        idf = {word: math.log(1 + (len(documents) - count + 0.5) / (count + 0.5)) for word, count in having.items()}
        norm = 1.2 * (0.25 + 0.75 * words.total() / mean)
        scores.append(sum(idf[word] * words[word] / (words[word] + norm) for word in query.split()))
    return sorted((score for score in scores if score), reverse=True)[:top]


@pytest.mark.parametrize(
    ("form", "layout"), [("pandas", "local"), ("dask", "local"), ("dask", "global"), ("file", "local")]
)
def test_an_index_ranks_alike_for_a_few_queries_and_for_many(client, tmp_path, form, layout):
    with ballast.load_index(client, in_form(CORPUS, form, tmp_path), layout=layout) as index:
        for top in (3, 25):
            many, few = index.search(QUERIES * 20, top), index.search(QUERIES, top)
            pd.testing.assert_frame_equal(few, many[many["query"] < len(QUERIES)])
            for at, query in enumerate(QUERIES):
                assert few.loc[few["query"] == at, "score"].tolist() == pytest.approx(bm25(query, top), rel=1e-4)
        texts = CORPUS.set_index("id")["text"]
        assert all("word7" in texts[int(each)].split() for each in few.loc[few["query"] == 2, "document"])
        assert few["document"].dtype == CORPUS["id"].dtype or form == "file"
        assert index.search({"mine": "word7"})["query"].unique().tolist() == ["mine"]
        assert index.search([]).empty
    assert is_left_plain(client)


@pytest.mark.parametrize(("layout", "count"), [("local", 1), ("local", 100), ("global", 100)])
def test_a_search_makes_no_task_unless_the_workers_tasks_are_measured(client, layout, count):
    scheduler = client.cluster.scheduler
    with ballast.load_index(client, CORPUS, layout=layout) as index:
        before = scheduler.n_tasks
        found = index.search(["word7"] * count)
        assert found["score"].tolist() == pytest.approx(bm25("word7", 10) * count, rel=1e-4)
        assert scheduler.n_tasks == before
        client.register_plugin(ballast.Placement("adaptive"))
        pd.testing.assert_frame_equal(index.search(["word7"] * count), found)
        assert (scheduler.n_tasks > before) == (count > 1)
        client.register_plugin(ballast.Placement("dask"))


def test_a_search_outlives_a_worker_and_is_recorded(client, tmp_path):
    with ballast.load_index(client, CORPUS) as index:
        before, many = index.search("word7"), index.search(QUERIES * 20)
        wait_for_restart(client, "w1", kill(client, "w1"))
        pd.testing.assert_frame_equal(index.search(QUERIES * 20), many)
        wait_for_restart(client, "w0", kill(client, "w0"))
        pd.testing.assert_frame_equal(index.search("word7"), before)
        with ballast.record(client, store=tmp_path) as run:
            pd.testing.assert_frame_equal(index.search("word7"), before)
    assert len(run.tasks) >= 2 <= len(run.steps)


@pytest.mark.parametrize(
    ("load", "given", "keys", "words"),
    [
        ("load_graph", FRAME[["source"]], {}, "fewer than two columns"),
        ("load_graph", FRAME.astype(float).shift(), {}, "row 1: 'source' is empty"),
        ("load_graph", dd.from_pandas(FRAME.astype(float).shift(-1), 2), {}, "partition 1, row"),
        ("load_graph", FRAME, {"layot": "hash"}, "layout"),
        ("load_graph", [(1, 2)], {}, "give a path"),
        ("load_index", CORPUS.assign(id=1), {}, "row 2: repeats an id"),
        ("load_index", FRAME, {}, "call one id and one text"),
        ("load_index", CORPUS.head(0), {}, "0 documents"),
    ],
    ids=range(8),
)
def test_bad_input_is_refused_with_its_place(client, load, given, keys, words):
    with pytest.raises(ballast.BallastError, match=words):
        getattr(ballast, load)(client, given, **keys)

"""The query workload on real workers, against bm25s and published effectiveness."""

import gzip
import json
import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import bm25s
import ir_measures
import numpy as np
import pandas as pd
import pytest
from support import cli, cluster_client, quick_to_collect, run_sweep, until

import dask_ballast as ballast
from dask_ballast.clusters.steps import StepLog
from dask_ballast.experiments.definition.files import build_experiment
from dask_ballast.mapping.strategies.registry import BUILT_IN
from dask_ballast.workloads.text.steps import ROUND

LAYOUTS = ["local", "global", "random-blocks"]
CRANFIELD = {"corpus": "cranfield/cran.all.1400.xml", "queries": "cranfield/cran.qry.xml"}


@pytest.fixture(scope="module")
def client():
    with cluster_client(["1GB", "2GB", "2GB"], **{"distributed.scheduler.validate": False}) as client:
        yield quick_to_collect(client)


@pytest.fixture
def run_all(client, tmp_path):
    return lambda folder, sweep, **keys: run_sweep(client, tmp_path, folder, sweep, kind="queries", **keys)


def common_result(runs):
    first, *others = (run.result for run in runs.values())
    for result in others:
        pd.testing.assert_frame_equal(result, first, check_exact=True)
    return first


def assert_scores_of_bm25s(result, documents, queries, top):
    """Both the score at each rank, and each document's own."""
    index = bm25s.BM25(method="lucene", k1=1.2, b=0.75)
    index.index(bm25s.tokenize(list(documents.values()), stopwords=None, show_progress=False), show_progress=False)
    positions, found = pd.Index(documents), dict(list(result.groupby("query")))
    for name, text in queries.items():
        words = bm25s.tokenize(text, stopwords=None, return_ids=False, show_progress=False)[0]
        scores = index.get_scores(words) if words else np.zeros(1)
        hits = found.get(name, result.iloc[:0])
        np.testing.assert_allclose(hits["score"], -np.sort(-scores[scores > 0])[:top], atol=1e-4, rtol=0)
        np.testing.assert_allclose(hits["score"], scores[positions.get_indexer(hits["document"])], atol=1e-4, rtol=0)


def ndcg(judgments, run):
    return ir_measures.calc_aggregate([measure := ir_measures.nDCG @ 10], judgments, run)[measure]


def beir(lines):
    return {row["_id"]: f"{row.get('title', '')} {row['text']}" for row in map(json.loads, lines)}


@pytest.mark.long
def test_cranfield_ranks_alike_under_every_layout_strategy_and_batch(data, run_all):
    runs = run_all(data, {"layout": ["random-blocks"], "strategy": list(BUILT_IN)}, **CRANFIELD, block=16, batch=80)
    runs |= run_all(data, {"layout": LAYOUTS, "batch": [46], "strategy": ["round-robin"]}, **CRANFIELD, terms="hashed")
    pattern = r"<docno>(.*?)</docno>.*?<title>(.*?)</title>.*?<text>(.*?)</text>"
    documents = {n: f"{a} {b}" for n, a, b in re.findall(pattern, (data / CRANFIELD["corpus"]).read_text(), re.S)}
    queries = dict(
        re.findall(r"<num>\s*(\d+)</num>.*?<title>(.*?)</title>", (data / CRANFIELD["queries"]).read_text(), re.S)
    )
    result = common_result(runs)
    assert_scores_of_bm25s(result, documents, queries, 10)

    stemmed = run_all(data, {}, **CRANFIELD, stemmer="english", stopwords="english")["location"].result
    judgments = list(ir_measures.read_trec_qrels(str(data / "cranfield/cranqrel.trec.txt")))
    by_position = {name: str(position) for position, name in enumerate(queries, 1)}
    for hits, published in ((result, 0.3608), (stemmed, 0.3848)):
        run = hits.assign(query_id=hits["query"].map(by_position), doc_id=hits["document"])
        assert ndcg(judgments, run) == pytest.approx(published, abs=0.001)


@pytest.mark.long
def test_scifact_has_its_published_effectiveness_through_the_trec_export(data, run_all, tmp_path):
    keys = {"corpus": "corpus.jsonl", "queries": "queries.jsonl", "batch": 400}
    runs = run_all(data / "scifact", {"layout": LAYOUTS, "strategy": ["available-memory"]}, **keys)
    documents, queries = (
        beir((data / "scifact" / keys[key]).read_text().splitlines()) for key in ("corpus", "queries")
    )
    assert_scores_of_bm25s(common_result(runs), documents, queries, 10)
    assert (
        cli("export", "latest", "--format", "trec", "--output", tmp_path / "run.txt", "--store", tmp_path).returncode
        == 0
    )
    judgments = pd.read_csv(data / "scifact/qrels/test.tsv", sep="\t", dtype={0: str, 1: str})
    judgments.columns = ["query_id", "doc_id", "relevance"]
    assert ndcg(judgments, ir_measures.read_trec_run(str(tmp_path / "run.txt"))) == pytest.approx(0.6596, abs=0.001)


@pytest.mark.long
def test_gcide_with_real_queries_matches_bm25s(data, run_all):
    keys = {"corpus": "gcide/corpus.jsonl.gz", "queries": "query-logs/topics.mq.1-10000.txt", "undecodable": "replace"}
    runs = run_all(data, {}, layout="global", **keys)
    with gzip.open(data / keys["corpus"], "rt") as lines:
        documents = beir(lines)
    queries = dict(
        line.split(":", 1) for line in (data / keys["queries"]).read_text(errors="replace").splitlines()[::20]
    )
    assert_scores_of_bm25s(common_result(runs), documents, queries, 10)


def test_empty_and_unknown_queries_give_no_rows(run_all, tmp_path):
    (tmp_path / "c.tsv").write_text("a\tred fox\nb\t\n")
    (tmp_path / "q.txt").write_text("1:\n2:zebra\n3:fox\n4:?\n")
    result = common_result(run_all(tmp_path, {"layout": LAYOUTS, "batch": [1]}, corpus="c.tsv", queries="q.txt"))
    assert result[["query", "rank", "document"]].to_numpy().tolist() == [["3", 1, "a"]]


def test_a_run_has_its_latencies_phases_and_recall(run_all, tmp_path):
    keys = {"corpus": {"documents": 3000}, "queries": {"count": 300}, "layout": "global", "rate": 400, "top": 3}
    exact, truncated = run_all(tmp_path, {"merge": ["exact", "truncated"]}, **keys).values()
    queries, figures = exact.queries, exact.info["figures"]
    assert queries["arrival"].iloc[-1] == pytest.approx(0.75, abs=0.15)
    assert (queries["latency_seconds"] > 0).all()
    assert (queries["arrival"] + queries["latency_seconds"]).max() <= figures["seconds"]
    assert figures["latency_p50_seconds"] == pytest.approx(queries["latency_seconds"].median())
    phases = exact.phases
    assert (phases[[f"{name}_seconds" for name in ("read", "accumulate", "sort", "transfer", "merge")]].sum() > 0).all()
    assert phases["sent_bytes"].sum() == phases["received_bytes"].sum() > 0
    assert list(exact.supersteps["h_bytes"]) == list(
        phases.groupby("step")[["sent_bytes", "received_bytes"]].max().max(axis=1)
    )
    assert (exact.supersteps["barrier_seconds"] >= 0).all()
    assert "recall" not in figures
    assert 0.5 < truncated.info["figures"]["recall"] <= 1


def test_a_worker_that_is_lost_in_a_round_costs_time_and_not_the_answer(client, tmp_path):
    keys = {"kind": "queries", "corpus": {"documents": 200}, "queries": {"count": 100}, "layout": "global", "rate": 100}
    workload = build_experiment({"cluster": {"workers": "1GB"}, "workload": keys}, tmp_path, "t").variants[0].workload
    address, pid = min(client.run(os.getpid).items())
    with ballast.record(client, "location", store=tmp_path), ThreadPoolExecutor(1) as thread:
        answer = thread.submit(workload.run, client, workload.load(client), StepLog(time.time).step)
        until(lambda: ROUND in str(client.processing()[address]))
        os.kill(pid, signal.SIGKILL)
        assert workload.verify(workload.collect(client, answer.result())) is None
    assert address not in client.nthreads()

"""The query engine on gcide against PISA and bm25s: query_speed.py [kernel] [two] [five] [indexing] [memory]"""

import gzip
import json
import logging
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import numpy as np
from distributed import Client
from harness import DATA, interleave, need, ratios, row, spread, timed

import dask_ballast as ballast
from dask_ballast.clusters.steps import StepLog
from dask_ballast.experiments.definition.files import build_experiment
from dask_ballast.workloads.inputs.reading import ReadOptions
from dask_ballast.workloads.supersteps.submitting import AtOnce, Superstep, finish, memory_limits
from dask_ballast.workloads.text.analyzer import Analyzer, tokens
from dask_ballast.workloads.text.broker import plan_for
from dask_ballast.workloads.text.building import IndexSpec, add_index
from dask_ballast.workloads.text.corpus import open_corpus
from dask_ballast.workloads.text.precompiling import precompile
from dask_ballast.workloads.text.queries import read_queries
from dask_ballast.workloads.text.searching import Search
from dask_ballast.workloads.text.steps import ROUND
from dask_ballast.workloads.upkeep import trim

CORPUS = DATA / "gcide" / "corpus.jsonl.gz"
LOGS = {"Million Query": "topics.mq.1-10000.txt", "MS MARCO": "topics.msmarco-passage.dev-subset.txt"}
LAYOUTS = ("local", "global", "random-blocks")
ROUNDS = 5


def queries(log):
    file = need(DATA / "query-logs" / LOGS[log])
    return [query.text for query in read_queries(file, ReadOptions(undecodable="replace"))]


def documents():
    with gzip.open(need(CORPUS), "rt") as lines:
        return [f"{fields['title']} {fields['text']}" for fields in map(json.loads, lines)]


def bm25s_index():
    import bm25s

    index = bm25s.BM25(method="lucene", k1=1.2, b=0.75, backend="numba")
    index.index(bm25s.tokenize(documents(), stopwords=None, show_progress=False), show_progress=False)
    return index


def kernel():
    """One core each, from a query's text to its ranked documents. PISA is called below its pandas wrapper."""
    from pyterrier_pisa import PisaIndex, _pisathon

    row("job", "Ballast", "PISA", "speed to PISA's")
    texts = documents()

    @cache
    def shard_for(top):
        spec = IndexSpec(open_corpus(CORPUS), len(texts), Analyzer(), "local", False, 1, 1.2, 0.75, top, 0)
        return add_index(AtOnce(), spec, ["w0"], "w0")

    def ours(asked, top):
        (shard,), (lexicon,) = shard_for(top)
        search = Search(shard, plan_for(asked, 0, lexicon, Analyzer()))
        return len(search.ranked(search.pre_rank(top)[0]).queries)

    def theirs(retriever, asked, top):
        kinds = {"qidxs": np.int32, "docnos": object, "ranks": np.int32, "scores": np.float32}
        out = {f"result_{name}": np.empty(len(asked) * top, kind) for name, kind in kinds.items()}
        options = {"k": top, "threads": 1, "query_weighted": 0, "pretokenised": False}
        return _pisathon.retrieve(retriever._ctxt, "maxscore", list(enumerate(asked)), **options, **out)

    with tempfile.TemporaryDirectory() as folder:
        index = PisaIndex(f"{folder}/index", text_field="text", stemmer="none", stops="none", threads=1)
        index.index({"docno": str(at), "text": " ".join(tokens(text))} for at, text in enumerate(texts))
        retriever = index.bm25(k1=1.2, b=0.75, query_algorithm="maxscore", precompute_impact=True, threads=1)
        for log, top, count in (("Million Query", 10, None), ("MS MARCO", 10, None), ("Million Query", 1000, 3000)):
            asked = [" ".join(tokens(text)) for text in queries(log)[:count]]
            contenders = {
                "Ballast": timed(partial(ours, asked, top)),
                "PISA": timed(partial(theirs, retriever, asked, top)),
            }
            interleave(contenders, 1)
            seconds = interleave(contenders, ROUNDS)
            assert abs(contenders["Ballast"].answer / contenders["PISA"].answer - 1) < 0.01
            rates = [spread([len(asked) / each for each in seconds[name]], 0) for name in contenders]
            row(f"kernel, {log}, top {top} (queries/s)", *rates, spread(ratios(seconds["PISA"], seconds["Ballast"])))


@cache
def workload(layout):
    keys = {"kind": "queries", "corpus": str(CORPUS), "queries": str(DATA / "query-logs" / LOGS["Million Query"])}
    document = {"cluster": {"workers": "2GB"}, "workload": keys | {"layout": layout, "undecodable": "replace"}}
    return build_experiment(document, Path.cwd(), "benchmark").variants[0].workload


@contextmanager
def cluster_of(workers):
    """Yields a client, and what records a run on it under `location`."""
    with (
        ballast.local_cluster(f"{workers}x{4000 // max(2, workers)}MB", silence_logs=logging.ERROR) as cluster,
        Client(cluster) as client,
        tempfile.TemporaryDirectory() as store,
    ):
        yield client, partial(ballast.record, client, "location", store=store)


def server(cluster, layout):
    """A contender that answers the Million Query log, checks the answers, and returns the run's figures."""
    (client, record), built = cluster, workload(layout)
    with record():
        index = built.load(client)

    def once():
        with record() as run:
            answer = built.run(client, index, StepLog(time.time).step)
        assert built.verify(built.collect(client, answer)) is None
        steps, tasks = answer.served.reports, run.tasks
        sent = np.sum([[report.sent_bytes for report in step] for step in steps], axis=0)
        return {
            "seconds": run.info["figures"]["seconds"],
            "cpu": tasks.loc[tasks["prefix"] == ROUND, "cpu_seconds"].max(),
            "phases": sum((Counter(step[0].seconds) for step in steps), Counter()),
            "supersteps": len(steps),
            "postings": np.sum([[report.postings for report in step] for step in steps], axis=0).max(),
            "bytes": (sent.sum(axis=1) - sent.diagonal()).max(),
        }

    return once


def against_one(workers, rounds, peers):
    """10,000 queries under each layout, and on one worker, where the layouts are all the same."""
    with cluster_of(1) as one, cluster_of(workers) as many:
        contenders = {"one worker": server(one, "local")} | {layout: server(many, layout) for layout in LAYOUTS}
        interleave(contenders | peers, 1)
        found = interleave(contenders | peers, rounds)
    figures = defaultdict(lambda: defaultdict(list))
    for name in contenders:
        for once in found[name]:
            for figure, value in once.items():
                figures[name][figure].append(value)
    heads = ("seconds", "speed-up", "the busiest one's CPU (ms)", "of one worker's", "supersteps", "its postings")
    row(f"on {workers} workers", *heads, "its MB sent", *(f"speed to {peer}" for peer in peers))
    for name, its in figures.items():
        alone = figures["one worker"]
        times = spread(its["seconds"], 3), spread(ratios(alone["seconds"], its["seconds"]))
        cpu = spread([1e3 * seconds for seconds in its["cpu"]], 0), spread(ratios(its["cpu"], alone["cpu"]))
        counts = its["supersteps"][0], f"{its['postings'][0]:,}", f"{its['bytes'][0] / 1e6:.1f}"
        phases = {phase: round(1e3 * np.median([it[phase] for it in its["phases"]])) for phase in its["phases"][0]}
        print(f"{name}, the first worker's ms: {phases}", file=sys.stderr)
        row(name, *times, *cpu, *counts, *(spread(ratios(found[peer], its["seconds"])) for peer in peers))


def two():
    import bm25s

    asked, index = queries("Million Query"), bm25s_index()

    def by_bm25s():
        words = bm25s.tokenize(asked, stopwords=None, show_progress=False)
        return index.retrieve(words, k=10, n_threads=2, show_progress=False)

    against_one(2, 15, {"bm25s on two threads": timed(by_bm25s)})


def five():
    against_one(5, ROUNDS, {})


def index_on(client, corpus, count, layout):
    spec = IndexSpec(open_corpus(corpus), count, Analyzer(), layout, False, 1024, 1.2, 0.75, 10, 0)
    names, step = list(memory_limits(client)), Superstep(client)
    shards, lexicons = add_index(step, spec, names, names[0])
    finish(held := step.submit([*shards, *lexicons]))
    return held


def indexing():
    count = len(documents())
    with cluster_of(2) as (client, record), record():
        client.run(precompile, "local")
        contenders = {"Ballast": timed(partial(index_on, client, CORPUS, count, "local")), "bm25s": timed(bm25s_index)}
        ours, theirs = interleave(contenders, 3).values()
    row("indexing on two workers (s)", "bm25s", "speed to bm25s'")
    row(spread(ours), spread(theirs), spread(ratios(theirs, ours)))


def memory():
    """Of the worker that grew most, of two. The larger corpus repeats the documents, so it has no more words."""
    texts = documents()
    row("times the corpus", "layout", "a worker's index (MB)", "its peak above idle (MB)")
    with tempfile.TemporaryDirectory() as folder:
        for times in (1, 10):
            count, corpus = times * len(texts), Path(folder) / "corpus.tsv"
            with corpus.open("w") as file:
                file.writelines(f"{at}\t{' '.join(texts[at % len(texts)].split())}\n" for at in range(count))
            for layout in LAYOUTS[:2]:
                with cluster_of(2) as (client, record):
                    client.run(precompile, layout)
                    with record() as run:
                        idle, held = min(client.run(trim).values()), index_on(client, corpus, count, layout)
                    sizes = client.nbytes([future.key for future in held], summary=False)
                    peak = max(run.samples["peak_rss_bytes"].max(), run.tasks["peak_rss_bytes"].max())
                row(times, layout, f"{sum(sizes.values()) / 2e6:.0f}", f"{(peak - idle) / 1e6:.0f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (kernel, two, five, indexing, memory)}
    for name in sys.argv[1:] or parts:
        parts[name]()

"""The query engine on gcide against PISA and bm25s: query_speed.py [kernel] [whole] [indexing]"""

import gzip
import json
import sys
import tempfile
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

import bm25s
import numpy as np
from harness import DATA, interleave, need, ratios, row, spread, timed
from loaded import engine

from dask_ballast.workloads.inputs.reading import Reading
from dask_ballast.workloads.supersteps.submitting import AtOnce
from dask_ballast.workloads.text.analyzer import Analyzer, tokens
from dask_ballast.workloads.text.broker import Broker
from dask_ballast.workloads.text.building import IndexSpec, add_index
from dask_ballast.workloads.text.corpus import open_corpus
from dask_ballast.workloads.text.queries import read_queries
from dask_ballast.workloads.text.server import Report, Rules, pre_rank

CORPUS = DATA / "gcide" / "corpus.jsonl.gz"
LOGS = {
    "Million Query": ["topics.mq.1-10000.txt"],
    "MS MARCO": ["topics.msmarco-passage.dev-subset.txt"],
    "both Million Query": ["topics.mq.1-10000.txt", "topics.mq.10001-20000.txt"],
}
ROUNDS = 5


def queries(log):
    return [
        query.text
        for name in LOGS[log]
        for query in read_queries(need(DATA / "query-logs" / name), Reading(undecodable="replace"))
    ]


def documents():
    with gzip.open(need(CORPUS), "rt") as lines:
        return [f"{fields['title']} {fields['text']}" for fields in map(json.loads, lines)]


def bm25s_index():
    index = bm25s.BM25(method="lucene", k1=1.2, b=0.75, backend="numba")
    index.index(bm25s.tokenize(documents(), stopwords=None, show_progress=False), show_progress=False)
    return index


def kernel():
    """One core each, from a query's text to its ranked documents. PISA is called below its pandas wrapper."""
    from pyterrier_pisa import PisaIndex, _pisathon

    texts = documents()

    @cache
    def shard_for(top):
        spec = IndexSpec(open_corpus(CORPUS), len(texts), Analyzer(), "local", False, 1, 1.2, 0.75, top, 0)
        return add_index(AtOnce(), spec, ["w0"], "w0")

    def ours(asked, top):
        (shard,), lexicon = shard_for(top)
        plan = Broker(lexicon, Analyzer(), 1, top).plan(0, 0, asked)
        return len(pre_rank(shard, plan, shard.slots(plan.terms), Rules(1, top, "whole"), Report())[0].queries)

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


def whole():
    asked, index = queries("both Million Query"), bm25s_index()

    def by_bm25s():
        words = bm25s.tokenize(asked, stopwords=None, show_progress=False)
        return index.retrieve(words, k=10, n_threads=2, show_progress=False)

    with tempfile.TemporaryDirectory() as folder, ExitStack() as clusters:
        file = Path(folder) / "queries.tsv"
        file.write_text("".join(f"{at}\t{text}\n" for at, text in enumerate(asked)))
        contenders = {
            layout: clusters.enter_context(engine(kind="queries", corpus=str(CORPUS), queries=str(file), layout=layout))
            for layout in ("local", "global", "random-blocks")
        } | {"bm25s": timed(by_bm25s)}
        interleave(contenders, 1)
        seconds = interleave(contenders, ROUNDS)
    for layout, peer in (("local", "bm25s"), ("global", "local"), ("random-blocks", "local")):
        speed = spread(ratios(seconds[peer], seconds[layout]))
        row(f"20,000 queries, {layout} against {peer} (s)", spread(seconds[layout]), spread(seconds[peer]), speed)


def indexing():
    def peak(contender):
        """Of the worker that grew most, above its size before loading."""
        samples = contender.loading.samples.groupby("worker")
        return (samples["peak_rss_bytes"].max() - samples["rss_bytes"].last() + contender.held_bytes / 2).max() / 1e6

    with tempfile.TemporaryDirectory() as folder:
        tenfold, texts = Path(folder) / "tenfold.jsonl.gz", documents()
        with gzip.open(tenfold, "wt", compresslevel=1) as file:
            file.writelines(
                json.dumps({"_id": at, "text": texts[at % len(texts)]}) + "\n" for at in range(10 * len(texts))
            )
        (one := Path(folder) / "one.txt").write_text("ballast\n")
        with engine(kind="queries", corpus=str(CORPUS), queries=str(one)) as small:
            seconds = interleave({"Ballast": lambda: small.load().seconds, "bm25s": timed(bm25s_index)}, 3)
            small_peak = peak(small)
        row(
            "indexing (s)",
            spread(seconds["Ballast"]),
            spread(seconds["bm25s"]),
            spread(ratios(seconds["bm25s"], seconds["Ballast"])),
        )
        with engine(kind="queries", corpus=str(tenfold), queries=str(one)) as large:
            usual = np.median(seconds["Ballast"])
            row(
                "ten times the corpus: seconds",
                f"{large.loaded.seconds:.1f}",
                f"{usual:.1f}",
                f"{large.loaded.seconds / usual:.1f}",
            )
            row(
                "peak growth of a worker (MB)",
                f"{peak(large):.0f}",
                f"{small_peak:.0f}",
                f"{peak(large) / small_peak:.1f}",
            )
            row(
                "index (MB)",
                f"{large.held_bytes / 1e6:.0f}",
                f"{small.held_bytes / 1e6:.0f}",
                f"{large.held_bytes / small.held_bytes:.1f}",
            )


if __name__ == "__main__":
    row("job", "Ballast", "peer", "speed to the peer's")
    for part in sys.argv[1:] or ["kernel", "whole", "indexing"]:
        {"kernel": kernel, "whole": whole, "indexing": indexing}[part]()

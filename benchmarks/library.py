"""Graphs and search from Python, on two workers: library.py [gathering] [loading] [speed_up] [latency]"""

import logging
import statistics
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
from distributed import Client
from harness import interleave, ratios, row, spread, timed
from query_speed import CORPUS, documents, queries

import dask_ballast as ballast


@contextmanager
def client_of(shape):
    with (
        ballast.local_cluster(shape, silence_logs=logging.ERROR) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def edges(count, vertices, seed=0):
    chance = np.random.default_rng(seed)
    targets = (vertices * chance.random(count) ** 3).astype(np.int64)
    return pd.DataFrame({"source": chance.integers(vertices, size=count), "target": targets})


def gathering():
    """The client's process also holds the scheduler."""

    def watch():
        while not done.wait(0.01):
            sizes.append(process.memory_info().rss)

    with tempfile.TemporaryDirectory() as folder, client_of("2x4GB") as client:
        for part in range(25):
            edges(2_000_000, 2_000_000, part).to_parquet(Path(folder, f"{part:02}.parquet"))
        with ballast.load_graph(client, edges(1000, 100)) as graph:  # imports and compiles
            graph.run("pagerank")
        process, done = psutil.Process(), threading.Event()
        sizes = [process.memory_info().rss]
        threading.Thread(target=watch, daemon=True).start()
        with ballast.load_graph(client, dd.read_parquet(folder)) as graph:
            loaded = max(sizes)
            ranks = graph.run("pagerank", iterations=3)
        done.set()
        with ballast.load_graph(client, folder) as graph:
            pd.testing.assert_frame_equal(ranks, graph.run("pagerank", iterations=3))
    row("the client's growth at 50 million edges (MB): loaded; with PageRank's answer")
    row((loaded - sizes[0]) // 10**6, (max(sizes) - sizes[0]) // 10**6)


def loading():
    import networkit

    def ours():
        with ballast.load_graph(client, frame) as graph:
            return graph.run("pagerank", iterations=20).set_index("vertex")["value"]

    def theirs():
        graph = networkit.GraphFromCoo((frame["source"].to_numpy(), frame["target"].to_numpy()), 500_000, directed=True)
        ranks = networkit.centrality.PageRank(graph, 0.85, 0)
        ranks.maxIterations = 20
        return np.array(ranks.run().scores())

    networkit.setNumberOfThreads(2)
    frame = edges(5_000_000, 500_000).drop_duplicates()
    with client_of("2x2GB") as client:
        contenders = {"Ballast": timed(ours), "NetworKit": timed(theirs)}
        interleave(contenders, 1)
        seconds = interleave(contenders, 5)
    ranks = contenders["Ballast"].answer
    assert np.corrcoef(ranks, contenders["NetworKit"].answer[ranks.index])[0, 1] > 0.9999
    row("loading and PageRank, 5 million edges (s)", "NetworKit", "time to NetworKit's")
    row(*map(spread, seconds.values()), spread(ratios(*seconds.values())))


def halves(indexes, asked, top):
    """Two clusters of one worker, each with half of the queries: the most that two cores can give."""
    threads = [threading.Thread(target=index.search, args=(asked[at::2], top)) for at, index in enumerate(indexes)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def speed_up():
    texts, log = documents(), queries("Million Query")
    row("corpus", "top", "one worker (s)", "local", "global", "two separate workers")
    for times, top, asked in ((1, 10, log), (1, 1000, log[:3000]), (10, 10, log)):
        corpus = pd.DataFrame({"id": np.arange(times * len(texts)), "text": pd.array(texts * times, "str")})
        with ExitStack() as stack:
            *alone, two = (stack.enter_context(client_of(shape)) for shape in ("2GB", "2GB", "2x2GB"))
            ones = [stack.enter_context(ballast.load_index(client, corpus, top=top)) for client in alone]
            indexes = {"one": ones[0]}
            for layout in ("local", "global"):
                indexes[layout] = stack.enter_context(ballast.load_index(two, corpus, top=top, layout=layout))
            contenders = {name: timed(partial(index.search, asked, top)) for name, index in indexes.items()}
            contenders["halves"] = timed(partial(halves, ones, asked, top))
            interleave(contenders, 1)
            one, *others = interleave(contenders, 9).values()
        for layout in ("local", "global"):
            pd.testing.assert_frame_equal(contenders[layout].answer, contenders["one"].answer)
        row(f"{times} x gcide", top, spread(one), *(spread(ratios(one, each)) for each in others))


def latency():
    with client_of("2x1GB") as client, ballast.load_index(client, CORPUS) as index:
        seconds = []
        for text in queries("Million Query")[:1000]:
            began = time.perf_counter()
            index.search(text)
            seconds.append(time.perf_counter() - began)
    row("one query (ms): median; 95th percentile")
    row(f"{1e3 * statistics.median(seconds):.1f}", f"{1e3 * np.percentile(seconds, 95):.1f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (gathering, loading, speed_up, latency)}
    for name in sys.argv[1:] or parts:
        parts[name]()

"""The graph engine on two workers against SciPy, GraphBLAS and NetworKit: graph_speed.py [tfr] [5] [50]"""

import logging
import sys
import tempfile
import time

import numpy as np
import scipy.sparse as sp
from distributed import Client
from harness import DATA, interleave, need, ratios, row, spread, timed
from loaded import SHAPE, engine

import dask_ballast as ballast
from dask_ballast.clusters.steps import StepLog
from dask_ballast.workloads.graph import engine as graphs
from dask_ballast.workloads.graph.algorithms import ALGORITHMS
from dask_ballast.workloads.graph.fragment import FragmentSpec
from dask_ballast.workloads.graph.generator import PowerLaw
from dask_ballast.workloads.graph.precompiling import precompile
from dask_ballast.workloads.graph.traversal import TraversalSpec
from dask_ballast.workloads.supersteps.submitting import memory_limits
from dask_ballast.workloads.upkeep import trim

ROUNDS = 3


def matrix(tails, heads, count):
    edges = sp.csr_array((np.ones(len(tails), np.int64), (tails, heads)), shape=(count, count))
    edges.data[:] = 1
    return edges


def top_scores(scores, top=10):
    rows = np.split(scores.data, scores.indptr[1:-1])
    return np.concatenate([-np.sort(np.partition(-row, min(top, len(row)) - 1)[:top]) for row in rows])


def tfr():
    import graphblas as gb

    path = need(DATA / "ego-twitter" / "twitter_combined.rebuilt.txt.gz")
    ids, ends = np.unique(np.loadtxt(path, np.int64), return_inverse=True)
    follows = matrix(*ends.reshape(-1, 2).T, len(ids))
    followed_by = follows.T.tocsr()
    sources = np.argsort(-np.diff(follows.indptr), kind="stable")[:500]
    seeds = sp.csr_array((np.ones(500, np.int64), (np.arange(500), sources)), shape=(500, len(ids)))

    def by_scipy():
        followees = seeds @ follows
        known = (followees + seeds).astype(bool)
        peers = followees @ followed_by
        scores = (peers - peers.multiply(known)) @ follows
        return top_scores(scores - scores.multiply(known))

    gb.ss.config["nthreads"] = 2
    a, at, start = (gb.io.from_scipy_sparse(m) for m in (follows, followed_by, seeds))

    def by_graphblas():
        followees = start.mxm(a, gb.semiring.plus_first).new()
        known = followees.ewise_add(start).new()
        peers = followees.mxm(at, gb.semiring.plus_first).new(mask=~known.S)
        scores = peers.mxm(a, gb.semiring.plus_first).new(mask=~known.S)
        return top_scores(gb.io.to_scipy_sparse(scores))

    with engine(kind="graph", model="dpm", graph=str(path), sources={"highest_degree": 500}) as ours:
        contenders = {"Ballast": ours, "SciPy": timed(by_scipy), "GraphBLAS": timed(by_graphblas)}
        seconds = interleave(contenders, ROUNDS)
    for name in ("SciPy", "GraphBLAS"):
        assert np.array_equal(ours.answer["score"], contenders[name].answer)
        row(
            "TFR",
            spread(seconds["Ballast"]),
            name,
            spread(seconds[name]),
            spread(ratios(seconds["Ballast"], seconds[name])),
        )


def traversal(client, store, group, name, source):
    """A contender. NetworKit checks its answer, which spares the minutes that the serial verifier would take."""
    task = TraversalSpec(ALGORITHMS[name](), "dpm", 0, 1, np.array([source] if name == "bfs" else [], int), 1)
    precompile(task.algorithm)
    client.run(precompile, task.algorithm)
    client.run(trim)

    def once():
        with ballast.record(client, "location", store=store) as run:
            (once.blocks,) = graphs.run(group, task, StepLog(time.time).step)
        once.peak_bytes = run.info["figures"]["peak_memory_bytes"]
        return run.info["figures"]["seconds"]

    return once


def large(millions):
    import networkit as nk

    nk.setNumberOfThreads(2)
    edges = PowerLaw(count := millions * 10**6 // 16, millions * 10**6, 0)
    keys = np.concatenate([batch.sources << 32 | batch.targets for batch in edges.batches(False)])
    keys.sort()
    keys = keys[np.diff(keys, prepend=-1) != 0]
    source, distinct = int(np.bincount(keys >> 32).argmax()), len(keys)
    graph = nk.Graph(count, directed=True)
    graph.addEdges(((keys >> 32).view(np.uint64), (keys & 0xFFFFFFFF).view(np.uint64)))
    del keys

    def by_pagerank():
        ranks = nk.centrality.PageRank(graph, 0.85, 0.0, distributeSinks=nk.centrality.SinkHandling.DistributeSinks)
        ranks.maxIterations = 20
        return ranks.run()

    peers = {"pagerank": by_pagerank, "bfs": lambda: nk.distance.BFS(graph, source, storePaths=False).run()}
    with (
        ballast.local_cluster(SHAPE, silence_logs=logging.ERROR) as cluster,
        Client(cluster) as client,
        tempfile.TemporaryDirectory() as store,
    ):
        with ballast.record(client, "location", store=store):
            spec = FragmentSpec.of(edges, ALGORITHMS["bfs"](), False, "hash", (1.0, 1.0))
            group = graphs.load(client, spec, memory_limits(client))[0].group
        held_bytes = sum(worker.nbytes for worker in cluster.scheduler.workers.values())
        for name, peer in peers.items():
            ours, theirs = traversal(client, store, group, name, source), timed(peer)
            seconds = interleave({"Ballast": ours, "NetworKit": theirs}, ROUNDS if millions > 10 else 3 * ROUNDS)
            values = np.full(count, float(count))
            for block in ours.blocks:
                values[block.vertices] = block.values
            expected = theirs.answer.getDistances() if name == "bfs" else theirs.answer.scores()
            assert np.allclose(values, np.minimum(expected, count), rtol=1e-6, atol=0)
            row(
                f"{name}, {millions} M edges",
                spread(seconds["Ballast"]),
                "NetworKit",
                spread(seconds["NetworKit"]),
                spread(ratios(seconds["Ballast"], seconds["NetworKit"])),
                f"{np.median(seconds['Ballast']) / distinct * 1e9:.0f} ns",
                f"{held_bytes / distinct:.1f} B",
                f"{ours.peak_bytes / distinct:.0f} B",
            )


if __name__ == "__main__":
    row(
        "job",
        "Ballast (s)",
        "peer",
        "peer (s)",
        "ratio",
        "time per edge",
        "resident per edge",
        "peak RSS per edge",
    )
    for part in sys.argv[1:] or ["tfr", "5", "50"]:
        tfr() if part == "tfr" else large(int(part))

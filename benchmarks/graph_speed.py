"""The graph engine on two workers against SciPy, GraphBLAS and NetworKit: graph_speed.py [tfr] [large]"""

import sys

import numpy as np
import scipy.sparse as sp
from harness import DATA, interleave, need, ratios, row, spread, timed
from loaded import engine

from dask_ballast.workloads.graph.generator import PowerLaw

ROUNDS = 5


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


def large():
    import networkit as nk

    nk.setNumberOfThreads(2)
    for edges in (5_000_000, 50_000_000):
        count = edges // 16
        batches = list(PowerLaw(count, edges, 0).batches(False))
        unique = matrix(*(np.concatenate([batch[end] for batch in batches]) for end in (0, 1)), count).tocoo()
        source, distinct = int(np.bincount(unique.row).argmax()), unique.nnz
        graph = nk.Graph(count, directed=True)
        graph.addEdges((unique.row.astype(np.uint64), unique.col.astype(np.uint64)))
        del batches, unique

        def by_pagerank(graph=graph):
            ranks = nk.centrality.PageRank(graph, 0.85, 0.0, distributeSinks=nk.centrality.SinkHandling.DistributeSinks)
            ranks.maxIterations = 20
            return ranks.run()

        peers = {
            "pagerank": by_pagerank,
            "bfs": lambda graph=graph, source=source: nk.distance.BFS(graph, source, storePaths=False).run(),
        }
        for name, peer in peers.items():
            with engine(
                kind="graph", model="dpm", graph={"vertices": count, "edges": edges}, algorithm=name, sources=[source]
            ) as ours:
                seconds = interleave({"Ballast": ours, "NetworKit": (theirs := timed(peer))}, ROUNDS)
            values = ours.answer["value"].to_numpy()
            if name == "bfs":
                assert np.array_equal(np.minimum(values, count), np.minimum(theirs.answer.getDistances(), count))
            else:
                assert np.allclose(values, theirs.answer.scores(), rtol=1e-6, atol=0)
            row(
                f"{name}, {edges // 10**6} M edges",
                spread(seconds["Ballast"]),
                "NetworKit",
                spread(seconds["NetworKit"]),
                spread(ratios(seconds["Ballast"], seconds["NetworKit"])),
                f"{np.median(seconds['Ballast']) / distinct * 1e9:.0f} ns",
                f"{ours.held_bytes / distinct:.1f} B",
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
    for part in sys.argv[1:] or ["tfr", "large"]:
        {"tfr": tfr, "large": large}[part]()

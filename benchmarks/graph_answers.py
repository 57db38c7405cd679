"""Every recommender on the real graphs, under every model and strategy, against SciPy. The tests do a part of this."""

import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import DATA, need, row

from dask_ballast.mapping.strategies.registry import BUILT_IN

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from oracles import assert_same, recommendations
from support import cluster_client, run_sweep

SWEEP = {"model": ["fork-join", "pregel", "dpm"], "strategy": list(BUILT_IN)}

if __name__ == "__main__":
    with cluster_client(["1GB", "2GB"]) as client, tempfile.TemporaryDirectory() as store:
        for file in ("wiki-vote/wiki-Vote.txt", "ego-twitter/twitter_combined.rebuilt.txt.gz"):
            edges = np.loadtxt(need(DATA / file), np.int64)
            ids, degrees = np.unique(edges[:, 0], return_counts=True)
            sources = ids[np.argsort(-degrees, kind="stable")[:4]].tolist()
            for algorithm in ("tfr", "katz", "local-path", "personalized-pagerank", "hits", "salsa", "who-to-follow"):
                keys = {"kind": "graph", "graph": file, "sources": sources, "algorithm": algorithm, "iterations": 3}
                runs = run_sweep(client, Path(store), DATA, SWEEP, **keys)
                for run in runs.values():
                    assert_same(run.result, recommendations(edges, sources, algorithm, iterations=3))
                row(file, algorithm, f"{len(runs)} variants agree")

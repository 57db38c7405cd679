"""The runs that ``prediction.py pairs`` records, each with the shapes and strategies that are predicted."""

from harness import DATA, JOBS

TIGHT = "2x500MB,2x3GB"
TWITTER = str(DATA / "ego-twitter" / "twitter_combined.rebuilt.txt.gz")
GCIDE = {"kind": "queries", "corpus": str(DATA / "gcide" / "corpus.jsonl.gz")}
GROUPED = {
    "kind": "scan",
    "fragment_by": "key",
    "group_by": ["kind"],
    "aggregate": [["*", "count"], ["amount", "mean"]],
}


def job(name):
    return {"kind": "python", "job": f"{JOBS / name}.py:job"}


# By name: the workload, the recorded setting, and those to predict. A setting is a shape, a strategy and changed keys.
PAIRS = {
    "cold_stages": (job("cold_stages"), (TIGHT, "dask"), [(TIGHT, "dask"), (TIGHT, "adaptive")]),
    "twitter": (
        {"kind": "graph", "graph": TWITTER, "sources": {"highest_degree": 500}, "batch": 250, "model": "dpm"},
        ("2x2GB", "location"),
        [
            ("2x1GB,2x2GB", "location"),
            ("2x1GB,2x2GB", "round-robin"),
            ("2x1GB,2x2GB", "max-memory"),
            ("2x2GB", "location", {"model": "fork-join"}),
        ],
    ),
    "pagerank": (
        {"kind": "graph", "graph": TWITTER, "algorithm": "pagerank", "iterations": 100, "model": "pregel"},
        ("2x1GB", "location"),
        [("3x1GB", "location"), ("3x1GB", "round-robin")],
    ),
    "gcide": (
        GCIDE
        | {
            "queries": str(DATA / "query-logs" / "topics.mq.1-10000.txt"),
            "undecodable": "replace",
            "top": 100,
            "batch": 2000,
        },
        ("2x2GB", "location"),
        [
            ("1x2GB", "location"),
            ("4x2GB", "location"),
            ("4x2GB", "round-robin"),
            ("2x2GB", "location", {"layout": "global"}),
        ],
    ),
    "scan": (
        GROUPED | {"table": {"rows": 40_000_000, "skew": 0.6}},
        ("2x3GB", "location"),
        [
            ("2x3GB", "location", {"architecture": "shared-nothing", "balance": False}),
            ("2x3GB", "location", {"architecture": "shared-everything"}),
            ("4x3GB", "location"),
        ],
    ),
}

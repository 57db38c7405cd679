"""The runs that ``prediction.py pairs`` records, each with the shapes and strategies that are predicted."""

from harness import DATA

TWITTER = {"kind": "graph", "graph": str(DATA / "ego-twitter" / "twitter_combined.rebuilt.txt.gz")}
GCIDE = {"kind": "queries", "corpus": str(DATA / "gcide" / "corpus.jsonl.gz")}
SCAN = {"kind": "scan", "fragment_by": "key"}

# By name: the workload, the recorded setting, and those to predict. A setting is a shape, a strategy and changed keys.
PAIRS = {
    "twitter": (
        TWITTER | {"sources": {"highest_degree": 500}, "batch": 250, "model": "dpm"},
        ("2x2GB", "location"),
        [
            ("2x1GB,2x2GB", "location"),
            ("2x1GB,2x2GB", "round-robin"),
            ("2x1GB,2x2GB", "max-memory"),
            ("2x2GB", "location", {"model": "fork-join"}),
        ],
    ),
    "pagerank": (
        TWITTER | {"algorithm": "pagerank", "iterations": 100, "model": "pregel"},
        ("2x1GB", "location"),
        [("3x1GB", "location"), ("3x1GB", "round-robin")],
    ),
    "salsa": (
        TWITTER | {"algorithm": "salsa", "iterations": 60, "model": "dpm"},
        ("2x1GB", "location"),
        [("1x1GB", "location"), ("4x1GB", "location"), ("2x1GB", "round-robin")],
    ),
    "katz": (
        {"kind": "graph", "graph": {"vertices": 20_000, "edges": 300_000}, "algorithm": "katz"}
        | {"sources": {"highest_degree": 400}, "model": "pregel"},
        ("3x1GB", "round-robin"),
        [("2x1GB", "location"), ("4x1GB", "location", {"model": "dpm"})],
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
    "means": (
        SCAN
        | {"table": {"rows": 40_000_000, "skew": 0.6}, "group_by": ["kind"]}
        | {"aggregate": [["*", "count"], ["amount", "mean"]]},
        ("2x2GB", "location"),
        [
            ("2x2GB", "location", {"architecture": "shared-nothing", "balance": False}),
            ("2x2GB", "location", {"architecture": "shared-everything"}),
            ("4x1800MB", "location"),
        ],
    ),
    "days": (
        SCAN
        | {"table": {"rows": 20_000_000, "skew": 0.3}, "where": [["kind", "!=", "none"], ["amount", "<", 700]]}
        | {"group_by": ["day"], "aggregate": [["amount", "sum"], ["amount", "max"]], "architecture": "shared-nothing"},
        ("2x2GB", "location"),
        [
            ("1x2GB", "location"),
            ("3x2GB", "location", {"architecture": "clustered-disk"}),
            ("2x2GB", "location", {"architecture": "shared-disk"}),
        ],
    ),
}

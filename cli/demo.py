"""``ballast demo``."""

from __future__ import annotations

from pathlib import Path

import click

from dask_ballast.cli.output import dashboard_option, json_option, store_option
from dask_ballast.cli.run import run_and_report

_WHO_TO_FOLLOW = {
    "cluster": {"workers": ["500MB", "500MB", "1500MB", "1500MB"]},
    "workload": {
        "kind": "graph",
        "graph": {"vertices": 50_000, "edges": 1_200_000},
        "algorithm": "tfr",
        "sources": {"highest_degree": 12},
        "batch": 6,
    },
    "sweep": {
        "strategy": [
            "dask",
            "location",
            "round-robin",
            "random",
            "max-memory",
            "available-memory",
            "adaptive",
        ]
    },
}
_QUERIES = {
    "strategy": "location",
    "cluster": _WHO_TO_FOLLOW["cluster"],
    "workload": {"kind": "queries", "corpus": {"documents": 10_000}, "queries": {"count": 2000}, "batch": 500},
    "sweep": {"layout": ["local", "global"]},
}


@click.command()
@dashboard_option
@store_option
@json_option
def demo(dashboard: bool, store: Path, as_json: bool) -> int:
    """Compare the strategies on generated data."""
    click.echo("Two small and two large workers: followee recommendation by each strategy, then queries.", err=True)
    from dask_ballast.experiments.definition.files import build_experiment

    documents = {"demo": _WHO_TO_FOLLOW, "demo-queries": _QUERIES}
    experiments = [build_experiment(document, Path.cwd(), name) for name, document in documents.items()]
    return run_and_report(experiments, store, as_json, dashboard)

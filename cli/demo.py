"""``ballast demo``."""

from __future__ import annotations

from pathlib import Path

import click

from dask_ballast.cli.output import json_option, store_option
from dask_ballast.cli.run import run_and_report

_WHO_TO_FOLLOW = {
    "cluster": {"workers": ["500MB", "500MB", "1500MB", "1500MB"]},
    "workload": {
        "kind": "graph",
        "graph": {"vertices": 50_000, "edges": 1_000_000},
        "algorithm": "tfr",
        "sources": {"highest_degree": 160},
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


@click.command()
@store_option
@json_option
def demo(store: Path, as_json: bool) -> int:
    """Compare the strategies on generated data."""
    click.echo("Followee recommendation on two small and two large workers, under each strategy.", err=True)
    from dask_ballast.experiments.files import build_experiment

    return run_and_report([build_experiment(_WHO_TO_FOLLOW, Path.cwd(), "demo")], store, as_json)

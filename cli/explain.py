"""``ballast explain``: prints the explanation of a stored run."""

from __future__ import annotations

import json
from pathlib import Path

import click

from dask_ballast.cli.output import json_option, printable, store_option


@click.command()
@click.argument("run", default="latest")
@store_option
@json_option
def explain(run: str, store: Path, as_json: bool) -> None:
    """Say why workers died in a run (by default the latest), and where its memory and time went."""
    from dask_ballast.analysis.stores import open_store

    explanation = open_store(store).run(run).explain()
    click.echo(json.dumps(explanation.to_dict(), indent=2) if as_json else printable(str(explanation)))

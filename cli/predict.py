"""``ballast predict``: simulates a stored run under other conditions."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from dask_ballast.cli.output import json_option, print_json, printable, store_option
from dask_ballast.cli.what_if import cores_option, network_option, scale_option, set_option


@click.command()
@click.argument("run", default="latest")
@click.option("--workers", metavar="SHAPE", help="Such as 64x4GB or 2x500MB,2x3GB.  [default: the run's]")
@click.option("--threads", type=click.IntRange(1), help="For each worker.  [default: the run's]")
@click.option("--group", type=click.IntRange(1), help="For a scan: the workers in each group.  [default: 2]")
@click.option("--strategy", help="[default: the run's]")
@scale_option
@network_option
@cores_option
@set_option
@store_option
@json_option
def predict(run: str, workers: str | None, store: Path, as_json: bool, **options: Any) -> None:
    """Simulate a recorded run on another shape, network or strategy."""
    from dask_ballast.analysis.runs import last_of
    from dask_ballast.analysis.stores import open_store

    found = last_of(open_store(store), run).predict(workers, **options)
    print_json(found) if as_json else click.echo(printable(repr(found)))

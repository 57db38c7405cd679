"""``ballast advise``: recommends a cluster shape and machines for a stored run."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from dask_ballast.cli.output import json_option, print_json, print_table, printable, store_option
from dask_ballast.cli.what_if import cores_option, network_option, scale_option, set_option


@click.command()
@click.argument("run", default="latest")
@click.option("--machines", type=click.Path(path_type=Path), help="A CSV file: name, memory, cores, price per hour.")
@click.option("--deadline", metavar="TIME", help="With --machines: the job must end within this, such as 10m.")
@click.option("--verify", is_flag=True, help="Run the advised shape too, if the run is of a script or an experiment.")
@scale_option
@network_option
@cores_option
@set_option
@store_option
@json_option
def advise(run: str, store: Path, as_json: bool, **options: Any) -> int:
    """Find the smallest shape, what more memory is worth, and the cheapest machines for a run."""
    from dask_ballast.analysis.runs import last_of
    from dask_ballast.analysis.stores import open_store

    # What a job prints must not end up in the advice.
    with redirect_stdout(sys.stderr):
        advice = last_of(open_store(store), run).advise(**options)
    if as_json:
        print_json(advice)
    for part in () if as_json else advice.parts():
        click.echo(printable(part)) if isinstance(part, str) else print_table(part)
    return int(bool(advice.measured) and advice.measured["status"] != "ok")

"""``ballast export``."""

from __future__ import annotations

from pathlib import Path

import click

from dask_ballast.cli.output import store_option
from dask_ballast.store.errors import BallastError


@click.command()
@click.argument("run", default="latest")
@click.option("--format", "file_format", type=click.Choice(["trec"]), required=True)
@click.option("--output", type=click.Path(dir_okay=False, path_type=Path), required=True, help="The file to write.")
@store_option
def export(run: str, file_format: str, output: Path, store: Path) -> None:
    """Write a query batch's answers as a TREC run file."""
    from dask_ballast.analysis.export import write_trec
    from dask_ballast.analysis.runs import open_store

    try:
        write_trec(open_store(store).run(run), output)
    except OSError as error:
        raise BallastError(f"{output}: cannot be written ({error.strerror}); choose another path") from None

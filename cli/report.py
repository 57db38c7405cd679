"""``ballast report``: writes an HTML report of stored runs."""

from __future__ import annotations

from pathlib import Path

import click

from dask_ballast.cli.output import store_option


@click.command()
@click.argument("names", nargs=-1, metavar="[EXPERIMENT | RUN]...")
@click.option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    default="ballast-report.html",
    show_default=True,
    help="The HTML file to write.",
)
@store_option
def report(names: tuple[str, ...], output: Path, store: Path) -> None:
    """Write an HTML report of experiments or runs; by default, of the whole store."""
    from dask_ballast.analysis.stores import open_store

    open_store(store).report(output, *names)
    click.echo(f"Report: {output}")

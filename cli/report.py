"""``ballast report``."""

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
    from dask_ballast.analysis.compare.conditions import ALL_SERIES
    from dask_ballast.analysis.stores import open_store
    from dask_ballast.dashboards.report import write_report

    opened = open_store(store)
    runs = opened.select(*names)
    # Runs that are named one by one are all wanted, whatever their series.
    write_report(opened, runs, output, ALL_SERIES if runs["run_id"].isin(names).sum() > 1 else None)
    click.echo(f"Report: {output}")

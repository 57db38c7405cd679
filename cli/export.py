"""``ballast export``: writes stored runs in another file format."""

from __future__ import annotations

from pathlib import Path

import click

from dask_ballast.cli.output import store_option


@click.command()
@click.argument("names", nargs=-1, metavar="[EXPERIMENT | RUN]...")
@click.option(
    "--format",
    "file_format",
    required=True,
    help="csv or parquet (a folder of tables), json, xlsx, markdown or latex (the summary), trace (Perfetto), or trec.",
)
@click.option("--table", "tables", multiple=True, help="Only this table, besides the list of runs. May be repeated.")
@click.option("--output", type=click.Path(path_type=Path), required=True, help="The file or folder to write.")
@store_option
def export(names: tuple[str, ...], file_format: str, tables: tuple[str, ...], output: Path, store: Path) -> None:
    """Export the tables of experiments or runs; by default, of the whole store."""
    from dask_ballast.analysis.stores import open_store

    open_store(store).export(output, *names, format=file_format, tables=tables)

"""``ballast report``."""

from __future__ import annotations

from pathlib import Path

import click

from dask_ballast.cli.output import store_option
from dask_ballast.store.errors import BallastError, unknown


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
    from dask_ballast.analysis.runs import open_store
    from dask_ballast.dashboards.report import write_report

    opened = open_store(store)
    runs = opened.runs
    if runs.empty:
        raise BallastError(f"{store}: holds no runs; make one with 'ballast run' or 'ballast demo'")
    experiments = set(runs["experiment"].dropna())
    wanted = {opened.run(name).run_id if name == "latest" and name not in experiments else name for name in names}
    if missing := wanted - experiments - set(runs["run_id"]):
        raise BallastError(f"{store}: {unknown('experiment or run', min(missing), experiments or {'latest'})}")
    write_report(opened, runs[runs["experiment"].isin(wanted) | runs["run_id"].isin(wanted)] if names else runs, output)
    click.echo(f"Report: {output}")

"""``ballast exec``: runs an unchanged script on a recorded local cluster."""

from __future__ import annotations

from pathlib import Path

import click

from dask_ballast.cli.output import dashboard_option, json_option, print_json, printable, store_option
from dask_ballast.store.enums import RunStatus


@click.command("exec")
@click.argument("script", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("arguments", nargs=-1, metavar="[-- ARGUMENTS]")
@click.option("--workers", help="The cluster's shape, such as 2x500MB,2x3GB.  [default: what the script asks for]")
@click.option("--threads", type=click.IntRange(1, 1024), help="Threads per worker.  [default: 1 with --workers]")
@click.option("--strategy", default="adaptive", show_default=True, help="The strategy that places the tasks.")
@click.option("--profile", help="The run to start from, or 'none'.  [default: its last on these arguments]")
@click.option("--name", help="The experiment under which the run is listed.  [default: the script's name]")
@click.option("--no-source", is_flag=True, help="Keep the text of the script out of the store.")
@dashboard_option
@store_option
@json_option
def exec_(
    script: Path,
    arguments: tuple[str, ...],
    workers: str | None,
    threads: int | None,
    strategy: str,
    profile: str | None,
    name: str | None,
    no_source: bool,
    dashboard: bool,
    store: Path,
    as_json: bool,
) -> int:
    """Run an unchanged script that calls Client(), on a local cluster, and record it."""
    import dask.config

    from dask_ballast.analysis.stores import open_store
    from dask_ballast.clusters.scripts import last_run_of, run_script
    from dask_ballast.clusters.viewer import dashboard_beside
    from dask_ballast.mapping.strategies.registry import resolve
    from dask_ballast.store.shapes import parse_shape
    from dask_ballast.store.writer import SOURCE_SETTING

    shape = None if workers is None else parse_shape(workers, threads or 1)
    learns = resolve(strategy).learns
    if profile not in (None, "none"):
        profile = open_store(store).run(str(profile)).run_id
    start_from = (profile or last_run_of(script, arguments, store)) if learns and profile != "none" else None
    if start_from:
        click.echo(f"ballast: starting from the profile of run {start_from}", err=True)
    with dashboard_beside(store, dashboard), dask.config.set({SOURCE_SETTING: False} if no_source else {}):
        run = run_script(script, arguments, shape, strategy, start_from, store, as_json, threads=threads, name=name)
    if isinstance(run, int):
        if not run:
            lack = "started no local cluster, so nothing was placed or recorded; call Client() before it computes"
            click.echo(printable(f"ballast: warning: {script} {lack}"), err=True)
        if as_json:
            click.echo("[]")
        return int(run != 0)
    if as_json:
        runs = open_store(store).runs
        print_json(runs[runs["run_id"] == run.run_id])
    else:
        click.echo(printable(str(run.explain())), err=True)
    return int(run.status != RunStatus.OK)

"""``ballast run``: runs an experiment file, prints the ranking and writes a report."""

from __future__ import annotations

import re
import sys
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from typing import Any

import click

from dask_ballast.cli.compare import print_decision
from dask_ballast.cli.output import dashboard_option, json_option, print_json, store_option
from dask_ballast.store.enums import RunStatus
from dask_ballast.store.errors import BallastError


@click.command()
@click.argument("experiment", type=click.Path(path_type=Path))
@click.option("--resume", is_flag=True, help="Do only the runs that its last series lacks.")
@dashboard_option
@store_option
@json_option
def run(experiment: Path, resume: bool, dashboard: bool, store: Path, as_json: bool) -> int:
    """Run an experiment file, and write its report."""
    from dask_ballast.analysis.compare.conclusion import decide
    from dask_ballast.analysis.compare.summary import by_experiment
    from dask_ballast.analysis.stores import open_store
    from dask_ballast.clusters.viewer import dashboard_beside
    from dask_ballast.dashboards.report import write_report
    from dask_ballast.experiments.definition.files import read_experiment
    from dask_ballast.experiments.running import run_all

    with _job_output(as_json):
        parsed = read_experiment(experiment)
    with _job_output(as_json), dashboard_beside(store, dashboard):
        ids = run_all([parsed], store, resume)
    opened = open_store(store)
    runs = opened.runs
    runs = runs[runs["run_id"].isin(ids)]
    if as_json:
        print_json(runs)
    else:
        for group in by_experiment(runs).values():
            print_decision(decide(opened, group))
    report = store / (re.sub(r"[^\w-]+", "-", parsed.name).strip("-")[:60] + "-report.html").lstrip("-")
    write_report(opened, runs, report)
    click.echo(f"\nReport: {report}", err=as_json)
    if any(opened.run(run_id).info.get("cut_short") for run_id in runs.loc[runs["status"] != RunStatus.OK, "run_id"]):
        raise BallastError("the connection to the scheduler was lost; start it again, then --resume")
    return int((runs["status"] == RunStatus.WRONG).any() or not (runs["status"] == RunStatus.OK).any())


def _job_output(as_json: bool) -> redirect_stdout[Any] | nullcontext[None]:
    """What a user's job prints must not end up in the JSON."""
    return redirect_stdout(sys.stderr) if as_json else nullcontext()

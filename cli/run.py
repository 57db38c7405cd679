"""``ballast run``."""

from __future__ import annotations

import re
import sys
from contextlib import closing, nullcontext, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dask_ballast.cli.compare import print_decision
from dask_ballast.cli.output import dashboard_option, json_option, print_json, printable, store_option
from dask_ballast.store.enums import RunStatus
from dask_ballast.store.errors import BallastError
from dask_ballast.store.schema import RunInfo
from dask_ballast.store.units import counted, duration

if TYPE_CHECKING:
    from dask_ballast.analysis.runs import Run
    from dask_ballast.experiments.definition.files import Experiment
    from dask_ballast.experiments.runner import Runner
    from dask_ballast.experiments.series import Series


@click.command()
@click.argument("experiment", type=click.Path(path_type=Path))
@click.option("--resume", is_flag=True, help="Do only the runs that its last series lacks.")
@dashboard_option
@store_option
@json_option
def run(experiment: Path, resume: bool, dashboard: bool, store: Path, as_json: bool) -> int:
    """Run an experiment file, and write its report."""
    from dask_ballast.experiments.definition.files import read_experiment

    with _job_output(as_json):
        parsed = read_experiment(experiment)
    return run_and_report([parsed], store, as_json, dashboard, resume)


def run_and_report(
    experiments: list[Experiment], store: Path, as_json: bool, dashboard: bool, resume: bool = False
) -> int:
    """Returns the exit status."""
    from dask_ballast.analysis.compare.conclusion import decide
    from dask_ballast.analysis.compare.summary import by_experiment
    from dask_ballast.analysis.stores import open_store
    from dask_ballast.clusters.viewer import dashboard_beside
    from dask_ballast.dashboards.report import write_report

    with _job_output(as_json), dashboard_beside(store, dashboard):
        ids = run_all(experiments, store, resume)
    opened = open_store(store)
    runs = opened.runs
    runs = runs[runs["run_id"].isin(ids)]
    if as_json:
        print_json(runs)
    else:
        for group in by_experiment(runs).values():
            print_decision(decide(opened, group))
    report = store / (re.sub(r"[^\w-]+", "-", experiments[0].name).strip("-")[:60] + "-report.html").lstrip("-")
    write_report(opened, runs, report)
    click.echo(f"\nReport: {report}", err=as_json)
    if any(opened.run(run_id).info.get("cut_short") for run_id in runs.loc[runs["status"] != RunStatus.OK, "run_id"]):
        raise BallastError("the connection to the scheduler was lost; start it again, then --resume")
    return int((runs["status"] == RunStatus.WRONG).any() or not (runs["status"] == RunStatus.OK).any())


def run_all(experiments: list[Experiment], store: Path, resume: bool = False) -> list[str]:
    """Returns the ids of the runs, those that were resumed included."""
    from dask_ballast.experiments.runner import Runner
    from dask_ballast.experiments.series import Series, resumed

    ids = []
    with closing(Runner(experiments[0], store)) as runner:
        for experiment in experiments:
            series = resumed(experiment, store) if resume else Series()
            if series.outdated:
                stale = counted(series.outdated, "earlier run")
                click.echo(f"The experiment or its input has changed: {stale} cannot be used.", err=True)
            if resume:
                planned = len(experiment.variants) * experiment.repeats
                click.echo(f"Resuming with {len(series.done)} of {counted(planned, 'run')} done.", err=True)
            ids += _run_series(runner, experiment, series)
    return ids


def _job_output(as_json: bool) -> redirect_stdout[Any] | nullcontext[None]:
    """What a user's job prints must not end up in the JSON."""
    return redirect_stdout(sys.stderr) if as_json else nullcontext()


def _run_series(runner: Runner, experiment: Experiment, series: Series) -> list[str]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    from dask_ballast.experiments.series import run_order

    runner.turn_to(experiment)
    order, ids = run_order(experiment), list(series.done.values())
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    for account in dict.fromkeys(line for variant in experiment.variants for line in variant.workload.accounts()):
        console.print(printable(f"Read {account}"))
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    progress = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    # rich prints an empty line when even a disabled bar ends.
    with progress if console.is_terminal else nullcontext():
        bar = progress.add_task("", total=len(order))
        for number, (variant, repeat) in enumerate(order, 1):
            if number not in series.done:
                progress.update(bar, description=printable(variant.label), completed=len(ids))
                finished = runner.run(variant, repeat, RunInfo(series=series.name, number=number, planned=len(order)))
                ids.append(finished.run_id)
                console.print(printable(f"[{number}/{len(order)}] {variant.label}: {_outcome(finished)}"))
    return ids


def _outcome(run: Run) -> str:
    info = run.info
    figures, line = info.get("figures", {}), info["status"]
    if figures.get("seconds") is not None:
        line += f" in {duration(figures['seconds'])}"
    if deaths := figures.get("worker_deaths"):
        line += f", {counted(deaths, 'death')} (ballast explain {run.run_id})"
    return f"{line}: {info['error']}" if info.get("error") else str(line)

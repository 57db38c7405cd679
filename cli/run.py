"""``ballast run``."""

from __future__ import annotations

import re
import sys
from contextlib import closing, nullcontext, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dask_ballast.cli.output import json_option, print_json, print_table, printable, store_option

if TYPE_CHECKING:
    from dask_ballast.experiments.files import Experiment
    from dask_ballast.experiments.runner import Runner


@click.command()
@click.argument("experiment", type=click.Path(path_type=Path))
@store_option
@json_option
def run(experiment: Path, store: Path, as_json: bool) -> int:
    """Run an experiment file, and write its report."""
    from dask_ballast.experiments.files import read_experiment

    with _job_output(as_json):
        parsed = read_experiment(experiment)
    return run_and_report([parsed], store, as_json)


def run_and_report(experiments: list[Experiment], store: Path, as_json: bool) -> int:
    """Returns the exit status."""
    from dask_ballast.analysis.runs import open_store
    from dask_ballast.analysis.summary import readable, summarise
    from dask_ballast.dashboards.report import write_report
    from dask_ballast.experiments.runner import Runner

    with _job_output(as_json), closing(Runner(experiments[0], store)) as runner:
        ids = [run_id for experiment in experiments for run_id in _run_all(runner, experiment)]
    runs = open_store(store).runs
    runs = runs[runs["run_id"].isin(ids)]
    report = store / (re.sub(r"[^\w-]+", "-", experiments[0].name).strip("-")[:60] + "-report.html").lstrip("-")
    write_report(open_store(store), runs, report)
    if as_json:
        print_json(runs)
    else:
        for _, group in runs.groupby("experiment", sort=False):
            click.echo()
            print_table(readable(summarise(group)))
    click.echo(f"\nReport: {report}", err=as_json)
    return int((runs["status"] == "wrong").any() or not (runs["status"] == "ok").any())


def _job_output(as_json: bool) -> redirect_stdout[Any] | nullcontext[None]:
    """What a user's job prints must not end up in the JSON."""
    return redirect_stdout(sys.stderr) if as_json else nullcontext()


def _run_all(runner: Runner, experiment: Experiment) -> list[str]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    from dask_ballast.experiments.runner import run_order
    from dask_ballast.store.units import counted, duration

    runner.turn_to(experiment)
    order, ids = run_order(experiment), []
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
    )
    progress = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    # rich prints an empty line when even a disabled bar ends.
    with progress if console.is_terminal else nullcontext():
        bar = progress.add_task("", total=len(order))
        for number, (variant, repeat) in enumerate(order, 1):
            progress.update(bar, description=printable(variant.label), completed=number - 1)
            finished = runner.run(variant, repeat)
            ids.append(finished.run_id)
            info = finished.info
            figures = info.get("figures", {})
            line = f"[{number}/{len(order)}] {variant.label}: {info['status']}"
            if figures.get("seconds") is not None:
                line += f" in {duration(figures['seconds'])}"
            if deaths := figures.get("worker_deaths"):
                line += f", {counted(deaths, 'death')} (ballast explain {finished.run_id})"
            console.print(printable(f"{line}: {info['error']}" if info.get("error") else line))
    return ids

"""``ballast.run``: executes every run of an experiment with a ``Runner``, and prints the progress."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from dask_ballast.analysis.runs import Run, StoredRuns
from dask_ballast.clusters.viewer import dashboard_beside
from dask_ballast.experiments.definition.files import Experiment, build_experiment, read_experiment
from dask_ballast.experiments.definition.objects import as_document
from dask_ballast.experiments.runner import Runner
from dask_ballast.experiments.series import Series, resumed, run_order
from dask_ballast.store.schema import DEFAULT_STORE, RunInfo
from dask_ballast.store.texts import printable
from dask_ballast.store.units import counted, duration


def run(
    experiment: str | Path | Mapping[str, Any],
    store: str | Path = DEFAULT_STORE,
    *,
    resume: bool = False,
    dashboard: bool = False,
) -> pd.DataFrame:
    """Run an experiment, and return its rows of ``Store.runs``. A run that fails is a row, and raises nothing.

    Parameters
    ----------
    experiment
        An experiment's file, or its keys as a dict. There a pandas DataFrame may stand for a file, a function for a
        job, a class for an algorithm, and a ``Strategy`` for a strategy's name.
    store
        The folder that keeps the runs.
    resume
        Do only the runs that its last series lacks.
    dashboard
        Serve the live dashboard meanwhile.

    Examples
    --------
    >>> def job(client):
    ...     return client.submit(sum, range(10)).result()
    >>> keys = {"cluster": {"workers": "1x500MB"}, "workload": {"kind": "python", "job": job}}
    >>> ballast.run(keys)["status"].tolist()
    ['ok']
    """
    folder = Path(store).expanduser()
    with TemporaryDirectory(prefix="ballast-") as inputs:
        if isinstance(experiment, Mapping):
            parsed = build_experiment(as_document(experiment, Path(inputs)), Path.cwd(), "experiment")
        else:
            parsed = read_experiment(Path(experiment).expanduser())
        with dashboard_beside(folder, dashboard):
            ids = run_all([parsed], folder, resume)
    return StoredRuns(folder).select(*ids).reset_index(drop=True)


def run_all(experiments: list[Experiment], store: Path, resume: bool = False) -> list[str]:
    """Run the experiments and return the run ids. With ``resume``, they include the runs that were already done."""
    ids = []
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True, force_jupyter=False)
    with closing(Runner(experiments[0], store)) as runner:
        for experiment in experiments:
            series = resumed(experiment, store) if resume else Series()
            if series.outdated:
                stale = counted(series.outdated, "earlier run")
                console.print(f"The experiment or its input has changed: {stale} cannot be used.")
            if resume:
                planned = len(experiment.variants) * experiment.repeats
                console.print(f"Resuming with {len(series.done)} of {counted(planned, 'run')} done.")
            ids += _run_series(runner, experiment, series, console)
    return ids


def _run_series(runner: Runner, experiment: Experiment, series: Series, console: Console) -> list[str]:

    runner.set_experiment(experiment)
    order, ids = run_order(experiment), list(series.done.values())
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

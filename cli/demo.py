"""``ballast demo``: runs an example script with and without Ballast, then two small experiments."""

from __future__ import annotations

import logging
from contextlib import chdir
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dask_ballast.cli.compare import print_decision
from dask_ballast.cli.output import dashboard_option, json_option, print_json, printable, store_option
from dask_ballast.store.enums import RunStatus
from dask_ballast.store.errors import BallastError
from dask_ballast.store.units import counted, duration

if TYPE_CHECKING:
    from dask_ballast.analysis.runs import Run

_SCRIPT = "best_prices.py"
_CLUSTER = {"workers": ["500MB", "500MB", "1200MB", "1200MB"]}
_STRATEGIES = {"strategy": ["location", "round-robin", "max-memory", "adaptive"]}
_EXPERIMENTS = {
    "demo": {
        "kind": "graph",
        "graph": {"vertices": 50_000, "edges": 1_200_000},
        "algorithm": "tfr",
        "sources": {"highest_degree": 12},
        "batch": 6,
    },
    "demo-queries": {"kind": "queries", "corpus": {"documents": 10_000}, "queries": {"count": 2000}, "batch": 500},
}


@click.command()
@dashboard_option
@store_option
@json_option
def demo(dashboard: bool, store: Path, as_json: bool) -> int:
    """Run a job that Dask cannot finish, find its line, finish it under adaptive, then compare the strategies."""
    from dask_ballast.analysis.compare.conclusion import decide
    from dask_ballast.analysis.overview import Overview
    from dask_ballast.analysis.stores import open_store
    from dask_ballast.clusters.viewer import dashboard_beside
    from dask_ballast.dashboards.blocks import Block, text
    from dask_ballast.dashboards.report import write_report
    from dask_ballast.dashboards.script import script
    from dask_ballast.experiments.definition.files import build_experiment
    from dask_ballast.experiments.running import run_all

    with dashboard_beside(store, dashboard):
        plain, guarded = (_run_script(store.absolute(), strategy) for strategy in ("dask", "adaptive"))
        click.echo("\nNow each mapping strategy, on a graph traversal and on a query batch.", err=True)
        experiments = [
            build_experiment({"cluster": _CLUSTER, "workload": workload, "sweep": _STRATEGIES}, Path.cwd(), name)
            for name, workload in _EXPERIMENTS.items()
        ]
        ids = run_all(experiments, store)
    opened = open_store(store)
    runs = opened.runs
    compared = runs[runs["run_id"].isin(ids)]
    if as_json:
        print_json(runs[runs["run_id"].isin([plain.run_id, guarded.run_id, *ids])])
    else:
        for _, group in compared.groupby("experiment"):
            print_decision(decide(opened, group))
    summary = _summary(plain, guarded)
    opening: list[Block] = [
        text("heading", "One script, with and without Ballast", "", 1),
        *(text("lead", sentence) for sentence in summary),
    ]
    report = store / "demo-report.html"
    write_report(opened, compared, report, opening=opening + script(Overview(plain)))
    click.echo(printable("\n" + "\n".join(summary[:3]) + f"\n\nReport: {report}"), err=as_json)
    return int(any(status != RunStatus.OK for status in (guarded.status, *compared["status"])))


def _run_script(store: Path, strategy: str) -> Run:
    """Run the demo script on a new cluster of the shape that it asks for, without a profile."""
    import dask.config

    from dask_ballast.clusters.scripts import run_script
    from dask_ballast.store.writer import SOURCE_SETTING

    click.echo(f"\n$ ballast exec {_SCRIPT} --strategy {strategy} --profile none", err=True)
    try:
        store.mkdir(parents=True, exist_ok=True)
        (store / _SCRIPT).write_bytes((files(__package__) / "demo_script.txt").read_bytes())
    except OSError as error:
        raise BallastError(f"{store}: cannot be written ({error.strerror}); choose another store") from None
    with chdir(store), dask.config.set({SOURCE_SETTING: "verbatim"}):
        run = run_script(Path(_SCRIPT), (), None, strategy, None, store, True, logs=logging.CRITICAL)
    if isinstance(run, int):
        raise BallastError(f"{store / _SCRIPT} ended before it started a cluster; run it with python to see why")
    click.echo(printable(str(run.explain())), err=True)
    return run


def _summary(plain: Run, guarded: Run) -> list[str]:
    def outcome(run: Run) -> str:
        figures = run.info["figures"]
        ending = "finished in" if run.status == RunStatus.OK else "failed after"
        return f"lost {counted(figures['worker_deaths'], 'worker')}, and {ending} {duration(figures['seconds'])}"

    sentences = [f"Under plain Dask, {_SCRIPT} {outcome(plain)}."]
    if len(lines := plain.lines):
        file, line, code = lines.loc[0, ["file", "line", "text"]]
        sentences.append(f"Its hungriest line is {file}:{line}{f': {code}' if isinstance(code, str) else '.'}")
    sentences.append(f"Unchanged, on the same workers, under adaptive it {outcome(guarded)}.")
    sentences += [found.text for found in guarded.explain().findings if found.kind in ("prevented", "overflowed")]
    return [*sentences, "Below the script, four mapping strategies run a graph traversal and a query batch, once each."]

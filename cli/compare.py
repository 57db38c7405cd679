"""``ballast compare``: compares two sets of runs, or ranks one experiment's variants."""

from __future__ import annotations

import re
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dask_ballast.cli.output import EXIT_STATUSES, json_option, print_json, print_table, printable, store_option
from dask_ballast.store.errors import BallastError

if TYPE_CHECKING:
    from dask_ballast.analysis.compare.conclusion import Decision


@click.command()
@click.argument("a")
@click.argument("b", required=False)
@click.option(
    "--fail-if-worse",
    metavar="PERCENT",
    help="Exit with 1 if B is worse by more than this, as in 10%, and with 3 if that cannot be told.",
)
@store_option
@json_option
def compare(a: str, b: str | None, fail_if_worse: str | None, store: Path, as_json: bool) -> int:
    """Compare B against A, or else A's variants. Each is a run, an experiment, or EXPERIMENT:STRATEGY."""
    if fail_if_worse is not None and not re.fullmatch(r"\d+(\.\d+)?\s*%", fail_if_worse):
        raise BallastError(f"--fail-if-worse: cannot read {fail_if_worse!r}; write it like 10%")
    if fail_if_worse and b is None:
        raise BallastError("--fail-if-worse: needs two sides; name B after A")
    from dask_ballast.analysis.compare.breakdown import part_table
    from dask_ballast.analysis.compare.conclusion import decide
    from dask_ballast.analysis.compare.pairs import figure_table
    from dask_ballast.analysis.compare.verdict import outcome_of
    from dask_ballast.analysis.stores import open_store

    opened = open_store(store)
    if b is None:
        decision = decide(opened, opened.select(a))
        if as_json:
            print_json([{"work": group.work, **asdict(group.outcome)} for group in decision.groups])
        else:
            print_decision(decision)
        _warn(decision.warnings)
        return 0
    comparison = opened.compare(a, b)
    if as_json:
        figures = {name: asdict(found) for name, found in comparison.figures.items()}
        figures["seconds"] |= {"conclusion": comparison.conclusion, "where": comparison.where}
        print_json(figures)
    else:
        print_table(figure_table(comparison), left=2)
        if comparison.where:
            click.echo()
            print_table(part_table(comparison.where))
        click.echo(printable(f"\n{comparison.conclusion}"))
    _warn(comparison.warnings)
    alarms = comparison.alarms(float(fail_if_worse.rstrip("% ")) / 100) if fail_if_worse else []
    for alarm in alarms:
        click.echo(printable(f"ballast: {alarm.kind.replace('-', ' ')}: {alarm.text}"), err=True)
    return EXIT_STATUSES[outcome_of(alarms)]


def print_decision(decision: Decision) -> None:
    from dask_ballast.analysis.compare.summary import readable

    for group in decision.groups:
        click.echo(printable(f"\n{group.work}:" if group.work else ""))
        print_table(readable(group.summary))
        click.echo(printable(group.outcome.text))
    if decision.notes:
        click.echo(printable("\n" + " ".join(decision.notes)))


def _warn(warnings: list[str]) -> None:
    for warning in warnings:
        click.echo(printable(f"ballast: warning: {warning}"), err=True)

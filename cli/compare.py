"""``ballast compare``."""

from __future__ import annotations

import re
from pathlib import Path

import click

from dask_ballast.cli.output import json_option, print_json, print_table, printable, store_option
from dask_ballast.store.errors import BallastError


@click.command()
@click.argument("a")
@click.argument("b")
@click.option(
    "--fail-if-worse", metavar="PERCENT", help="Exit with 1 if B is surely worse by more than this, as in 10%."
)
@store_option
@json_option
def compare(a: str, b: str, fail_if_worse: str | None, store: Path, as_json: bool) -> int:
    """Compare B against A. Each is a run, an experiment, or EXPERIMENT:STRATEGY."""
    if fail_if_worse is not None and not re.fullmatch(r"\d+(\.\d+)?\s*%", fail_if_worse):
        raise BallastError(f"--fail-if-worse: cannot read {fail_if_worse!r}; write it like 10%")
    from dask_ballast.analysis.compare.pairs import CONFIDENCE
    from dask_ballast.analysis.stores import open_store

    comparison = open_store(store).compare(a, b)
    if as_json:
        print_json(comparison.figures)
    else:
        rows = [
            (name, found.verdict, _ratio(found.ratio), f"{_ratio(found.low)} to {_ratio(found.high)}")
            for name, found in comparison.figures.items()
        ]
        print_table(rows, left=2, columns=["figure", "verdict", "B / A", f"{CONFIDENCE:.0%} interval"])
    for warning in comparison.warnings:
        click.echo(printable(f"ballast: warning: {warning}"), err=True)
    worse = comparison.worse_by(float(fail_if_worse.rstrip("% ")) / 100) if fail_if_worse else []
    if worse:
        click.echo(f"ballast: B is worse in {', '.join(worse)}", err=True)
    return int(bool(worse))


def _ratio(value: float | None) -> str:
    return "-" if value is None else f"{value:.3g}"

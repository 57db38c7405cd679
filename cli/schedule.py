"""``ballast schedule``: runs experiments on their cron schedules, and reports regressions and failures."""

from __future__ import annotations

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dask_ballast.cli import firing
from dask_ballast.cli.output import EXIT_STATUSES, json_option, print_json, print_table, printable, store_option
from dask_ballast.store.errors import BallastError

if TYPE_CHECKING:
    from dask_ballast.experiments.schedule import Entry

_NOTIFY_SECONDS = 120


@click.command()
@click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="EXPERIMENT...")
@click.option("--list", "listing", is_flag=True, help="Show the next times and last outcomes, and exit.")
@click.option("--once", is_flag=True, help="Run what is due and exit, with 1 after a regression or failure.")
@click.option("--notify", metavar="COMMAND", help="Gets the findings as JSON after a regression or failure.")
@store_option
@json_option
def schedule(files: tuple[Path, ...], listing: bool, once: bool, notify: str | None, store: Path, as_json: bool) -> int:
    """Run each experiment at its schedule, and say when something got worse."""
    from dask_ballast.experiments.schedule import Schedule

    command, firings, refused, statuses = _command(notify), [], [], set()

    def fire(entry: Entry) -> str:
        click.echo(printable(f"{entry.name}: firing"), err=True)
        found: dict[str, Any] = {"experiment": entry.name, "file": str(entry.file)} | firing.fire(entry.file, store)
        if found.pop("bad_input", False) and once:
            refused.append(entry.file)
        if once and as_json:
            firings.append(found)
        else:
            click.echo(json.dumps(found) if as_json else _as_text(found))
        if (status := EXIT_STATUSES[found["outcome"]]) == 1:
            _notify(command, found)
        # A first series has no baseline, so "not compared" exits with 0 there.
        statuses.add(status if status == 1 or any(finding["run_before"] for finding in found["findings"]) else 0)
        return str(found["outcome"])

    def report_broken(file: Path, message: str, is_new: bool) -> None:
        if is_new and not once:
            click.echo(printable(f"ballast: {message}"), err=True)
        if is_new:
            _notify(command, {"experiment": None, "file": str(file)} | firing.failure(message))

    plan, outcomes = Schedule(files, store, fire, report_broken), []
    if listing:
        _print_list(plan.describe(), as_json)
    elif once:
        outcomes = plan.run_due()
        if as_json or not (outcomes or plan.broken):
            click.echo(json.dumps(firings, indent=2) if as_json else "Nothing is due.")
    elif rows := plan.describe():
        for row in rows:
            click.echo(printable(f"{row['experiment']}: next at {row['next']}"), err=True)
        plan.run_forever()
    for message in plan.broken.values():
        click.echo(printable(f"ballast: {message}"), err=True)
    return 2 if plan.broken or refused else min(statuses - {0}, default=0)


def _command(given: str | None) -> list[str]:
    try:
        words = shlex.split(given or "")
    except ValueError as error:
        raise BallastError(f"--notify: {str(error).lower()}; correct its quotes") from None
    if words and not shutil.which(words[0]):
        raise BallastError(f"--notify: there is no program {words[0]!r}; give its path")
    return words


def _notify(command: list[str], found: dict[str, Any]) -> None:
    if command:
        try:
            text = json.dumps(found)
            subprocess.run(command, input=text, text=True, stdout=sys.stderr, timeout=_NOTIFY_SECONDS, check=True)
        except (OSError, subprocess.SubprocessError) as error:
            # Not the error's own text, which repeats the arguments: they may hold a token.
            click.echo(f"ballast: warning: {command[0]} failed ({type(error).__name__})", err=True)


def _as_text(found: dict[str, Any]) -> str:
    lines = [f"{found['experiment']}: {found['outcome']}", *(f"  {finding['text']}" for finding in found["findings"])]
    return printable("\n".join(lines + [f"  Report: {found['report']}"] * bool(found["report"])))


def _print_list(rows: list[dict[str, Any]], as_json: bool) -> None:
    import pandas as pd

    if as_json:
        print_json(rows)
    elif rows:
        table = pd.DataFrame(rows).fillna("-")
        table["next"] = table["next"].where(~table.pop("due"), "due now")
        print_table(table, left=6)

"""``ballast prune``: removes old runs from a store, and keeps their usage totals."""

from __future__ import annotations

import json
import sys
import time
from pathlib import Path

import click

from dask_ballast.cli.output import json_option, printable, store_option
from dask_ballast.store.errors import BallastError


@click.command()
@click.argument("names", nargs=-1, metavar="[EXPERIMENT]...")
@click.option("--older-than", metavar="AGE", help="Remove runs older than this, such as 30d.")
@click.option("--keep", type=click.IntRange(0), help="Keep the last N runs of each experiment, whatever their age.")
@click.option("--yes", is_flag=True, help="Remove without asking.")
@click.option("--dry-run", is_flag=True, help="Only say what would be removed.")
@store_option
@json_option
def prune(
    names: tuple[str, ...],
    older_than: str | None,
    keep: int | None,
    yes: bool,
    dry_run: bool,
    store: Path,
    as_json: bool,
) -> None:
    """Remove old runs, after saying which."""
    from dask_ballast.analysis.stores import open_store
    from dask_ballast.analysis.usage.ledger import keep_totals
    from dask_ballast.store import durations, pruning, reader, units

    if older_than is None and keep is None:
        raise BallastError("say what to remove, with --older-than 30d, --keep 100, or both")
    if older_than is not None and not older_than[-1:].isalpha():
        raise BallastError(f"--older-than: {older_than!r} has no unit; write it like 30d")
    try:
        before = None if older_than is None else time.time() - durations.seconds_of(older_than)
    except ValueError as error:
        raise BallastError(f"--older-than: {error}") from None
    runs = reader.list_runs(store)
    if names:
        named = set(open_store(store).select(*names)["run_id"])
        runs = [(path, meta) for path, meta in runs if path.stem in named]
    chosen = pruning.expired(runs, before, keep)
    for path, meta in chosen:
        click.echo(printable(f"{path.stem}  {meta.get('experiment') or units.MISSING}  {meta['status']}"), err=as_json)
    amount = f"{units.counted(len(chosen), 'run')} ({units.size(sum(path.stat().st_size for path, _ in chosen))})"
    asked = bool(chosen) and not (yes or dry_run) and sys.stdin.isatty()
    removes = (yes and not dry_run) or (asked and click.confirm(f"Remove {amount}?", err=True))
    if removes and chosen:
        keep_totals(store, [path.stem for path, _ in chosen])
        pruning.remove(store, chosen)
    if as_json:
        click.echo(json.dumps({"runs": [path.stem for path, _ in chosen], "removed": removes}))
    elif not chosen:
        click.echo("Nothing to remove.")
    else:
        click.echo(f"Removed {amount}." if removes else f"Would remove {amount}; --yes removes them.")

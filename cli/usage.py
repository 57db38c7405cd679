"""``ballast usage``: prints a store's usage and cost, with suggested savings."""

from __future__ import annotations

from pathlib import Path

import click

from dask_ballast.cli.output import json_option, print_json, print_table, printable, store_option

_SHOWN_ROWS, _SHOWN_SAVINGS = 40, 5


@click.command()
@click.option("--by", default="user", show_default=True, help="user, experiment, line, day, run, client or span.")
@click.option("--since", metavar="WHEN", help="An age such as 30d, or a date such as 2026-12-01.")
@click.option("--until", metavar="WHEN", help="Likewise.")
@click.option("--machines", type=click.Path(path_type=Path), help="Take prices from this CSV file of machine types.")
@store_option
@json_option
def usage(by: str, since: str | None, until: str | None, machines: Path | None, store: Path, as_json: bool) -> None:
    """Say who used the cluster, how well, and what it cost."""
    from dask_ballast.analysis.usage import ledger, totals
    from dask_ballast.analysis.usage.prices import prices
    from dask_ballast.analysis.usage.savings import savings

    priced, rows = prices(machines), totals.between(ledger.of_store(store), since, until)
    table = totals.totals(rows, by, priced)
    if as_json:
        print_json(table)
    elif table.empty:
        click.echo(f"{store} holds no usage{' of that time' * bool(since or until)}.")
    else:
        whole = totals.totals(rows.assign(user="all"), "user", priced)
        shown = table if by == "day" else table.head(_SHOWN_ROWS)
        cells = [*totals.readable(shown).to_numpy(), *totals.readable(whole).to_numpy()]
        print_table(cells, columns=list(totals.readable(shown).columns))
        if len(shown) < len(table):
            click.echo(f"These are the first {len(shown)} of {len(table):,}; --json has all.")
        for saving in savings(rows, priced)[:_SHOWN_SAVINGS]:
            click.echo(printable(f"\n{saving.text}"))

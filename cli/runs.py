"""``ballast runs``: lists the runs in a store."""

from __future__ import annotations

from pathlib import Path

import click

from dask_ballast.cli.output import json_option, print_json, print_table, store_option


@click.command()
@store_option
@json_option
def runs(store: Path, as_json: bool) -> None:
    """List the stored runs, oldest first."""
    import pandas as pd

    from dask_ballast.analysis.compare.summary import SIZES, variant_labels
    from dask_ballast.analysis.stores import open_store
    from dask_ballast.store import units

    listed = open_store(store).runs
    if as_json:
        print_json(listed)
    elif listed.empty:
        click.echo(f"{store} holds no runs yet; try 'ballast demo'.")
    else:
        table = {
            "run": listed["run_id"],
            "experiment": listed["experiment"].fillna(units.MISSING),
            "variant": variant_labels(listed),
            "status": listed["status"],
            "time": listed["seconds"].map(units.duration),
            **{title: listed[name].map(units.size) for name, title in SIZES.items()},
            "deaths": listed["worker_deaths"].map(lambda count: units.MISSING if pd.isna(count) else int(count)),
        }
        print_table(table, left=4)

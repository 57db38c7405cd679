"""``ballast predict``."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import click

from dask_ballast.cli.output import json_option, print_json, printable, store_option
from dask_ballast.cli.what_if import cores_option, network_option, scale_option, set_option


@click.command()
@click.argument("run", default="latest")
@click.option("--workers", metavar="SHAPE", help="Such as 64x4GB or 2x500MB,2x3GB.  [default: the run's]")
@click.option("--threads", type=click.IntRange(1), help="For each worker.  [default: the run's]")
@click.option("--group", type=click.IntRange(1), help="For a scan: the workers in each group.  [default: 2]")
@click.option("--strategy", help="[default: the run's]")
@scale_option
@network_option
@cores_option
@set_option
@store_option
@json_option
def predict(
    run: str,
    workers: str | None,
    threads: int | None,
    group: int | None,
    strategy: str | None,
    scale: float | None,
    link: float | None,
    cores: int | None,
    changed: dict[str, str],
    store: Path,
    as_json: bool,
) -> None:
    """Simulate a recorded run on another shape, network or strategy."""
    from dask_ballast.analysis.stores import open_store
    from dask_ballast.clusters.shapes import parse_shape
    from dask_ballast.prediction import results
    from dask_ballast.prediction.scale import predictor_for

    predictor = predictor_for(open_store(store), run, scale)
    shape = predictor.shape if workers is None else parse_shape(workers, predictor.shape[0].threads)
    shape = tuple(
        replace(worker, threads=threads or worker.threads, group=str(at // group) if group else worker.group)
        for at, worker in enumerate(shape)
    )
    found = predictor.predict(predictor.hardware(shape, link, cores), strategy or predictor.strategy, changed)
    results.save(found, store)
    if as_json:
        print_json(found)
        return
    click.echo(printable(f"Predicted, not measured: run {found.run_id} on {found.label}"))
    lines = found.lines()
    for name, value in lines.items():
        click.echo(printable(f"  {name:<{max(map(len, lines))}}  {value}"))
    if found.outgrowing:
        click.echo(printable(found.outgrowing))
    if found.caveats:
        click.echo(printable(f"Outside what was validated: {'; '.join(found.caveats)}."))

"""``ballast advise``."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from dask_ballast.cli.output import json_option, print_json, print_table, printable, store_option
from dask_ballast.cli.what_if import cores_option, network_option, scale_option, set_option
from dask_ballast.store.errors import BallastError
from dask_ballast.store.schema import Shape, WorkerShape
from dask_ballast.store.units import counted, describe_shape, duration, size

if TYPE_CHECKING:
    from dask_ballast.prediction.results import Prediction

_SHOWN_RENTALS = 10


@click.command()
@click.argument("run", default="latest")
@click.option("--machines", type=click.Path(path_type=Path), help="A CSV file: name, memory, cores, price per hour.")
@click.option("--deadline", metavar="TIME", help="With --machines: the job must end within this, such as 10m.")
@scale_option
@network_option
@cores_option
@set_option
@store_option
@json_option
def advise(
    run: str,
    machines: Path | None,
    deadline: str | None,
    scale: float | None,
    link: float | None,
    cores: int | None,
    changed: dict[str, str],
    store: Path,
    as_json: bool,
) -> None:
    """Find the smallest shape, the best strategy and the cheapest machines for a run."""
    from dask_ballast.analysis.stores import open_store
    from dask_ballast.analysis.usage.machines import read_machines
    from dask_ballast.experiments.definition.keys import seconds_of
    from dask_ballast.prediction.advise import Adviser
    from dask_ballast.prediction.scale import predictor_for

    if deadline and not machines:
        raise BallastError("--deadline: needs --machines, a CSV file of the types that you could rent")
    try:
        seconds = seconds_of(deadline) if deadline else None
    except ValueError as error:
        raise BallastError(f"--deadline: {error}") from None
    types = read_machines(machines) if machines else []
    predictor = predictor_for(open_store(store), run, scale)
    adviser = Adviser(predictor, link, cores, changed)
    limit, strategies = adviser.smallest()
    best = strategies[0]
    roomy, unequal = adviser.roomy(limit, best), adviser.unequal(limit, best)
    shape = (WorkerShape(limit, adviser.threads),) * len(predictor.shape)
    knee, curve = adviser.scaling(limit, best.strategy)
    rentals = adviser.rentals(types, seconds, best.strategy)
    if as_json:
        advice = {
            "predicted": True,
            "run_id": best.run_id,
            "workers": _written(shape),
            "threads": adviser.threads,
            "strategy": best.strategy,
            "seconds": best.seconds,
            "options": _options(shape, best.strategy),
            "jobqueue": _jobqueue(shape),
            "roomy": roomy,
            "unequal": unequal and unequal[1],
            "outgrowing": best.outgrowing,
            "workers_that_pay": knee,
            "strategies": strategies,
            "scaling": curve,
            "rentals": rentals,
        }
        print_json(advice)
        return
    at_size = f", at size {predictor.size:,.10g}" * bool(predictor.size)
    click.echo(f"Predicted, not measured, from run {best.run_id}{at_size}.\n")
    click.echo(f"The smallest equal shape that finishes without a death is {best.workers}, under {best.strategy}.")
    click.echo(f"  Ballast:        {_options(shape, best.strategy)}\n  dask-jobqueue:  {_jobqueue(shape)}")
    if best.outgrowing:
        click.echo(printable(best.outgrowing))
    if roomy:
        click.echo(f"More memory saves time up to {roomy.workers}, where it takes {duration(roomy.seconds)}.")
    if unequal:
        click.echo(f"Unequal workers need less in all: {unequal[1].workers} takes {duration(unequal[1].seconds)}.")
        click.echo(f"  Ballast:        {_options(unequal[0], 'adaptive')}\n  dask-jobqueue:  {_jobqueue(unequal[0])}")
    click.echo(f"On {best.hardware}:")
    print_table([{"strategy": each.strategy} | _figures(each) for each in strategies])
    if curve:
        click.echo(f"\nPast {counted(knee, 'worker')}, twice as many save under a fifth of the time.")
        click.echo(f"On {curve[0].hardware}:")
        print_table([{"workers": each.workers} | _figures(each) for each in curve])
    if rentals:
        click.echo(printable(f"\nThe cheapest is {rentals[0].count} x {rentals[0].machine}, one worker on each:"))
        rows = [
            {"type": r.machine, "count": r.count, "cost": f"{r.cost:.3g}"} | _figures(r.prediction) for r in rentals
        ]
        print_table(rows[:_SHOWN_RENTALS])
    elif types:
        click.echo(f"\nNo type runs it without spill or deaths{f' within {deadline}' if deadline else ''}.")
    caveats = dict.fromkeys(reason for each in (best, *curve[-1:]) for reason in each.caveats)
    if caveats:
        click.echo(printable(f"\nOutside what was validated: {'; '.join(caveats)}."))


def _written(shape: Shape) -> str:
    return describe_shape(tuple(WorkerShape(worker.memory_bytes) for worker in shape))


def _options(shape: Shape, strategy: str) -> str:
    return f"--workers {_written(shape)} --threads {shape[0].threads} --strategy {strategy}"


def _jobqueue(shape: Shape) -> str:
    """Its last kind of worker is the usual job. A larger one is started when a task needs it."""
    *larger, (count, memory) = (part.split("x") for part in _written(shape).split(","))
    made = f'cluster = SLURMCluster(cores={shape[0].threads}, processes=1, memory="{memory}")'
    if not larger:
        return f"{made}; cluster.scale({count})"
    bounds = f"minimum={count}, maximum={len(shape)}"
    return f'{made}; cluster.adapt(Adaptive=ballast.ByMemory, kinds=[{{"memory": "{larger[0][1]}"}}], {bounds})'


def _figures(prediction: Prediction) -> dict[str, object]:
    return {
        "time": "fails" if prediction.failure else duration(prediction.seconds),
        "network": size(prediction.network_bytes),
        "spilled": size(prediction.spilled_bytes),
        "deaths": prediction.worker_deaths,
    }

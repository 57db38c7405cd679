"""The result of ``advise``, and its text and tables."""

from __future__ import annotations

import html
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from dask_ballast.analysis.usage.totals import amount
from dask_ballast.prediction.results import Point, Prediction
from dask_ballast.store.schema import Shape, WorkerShape
from dask_ballast.store.units import counted, describe_shape, duration, size

_SHOWN_RENTALS, _BAR_LETTERS = 10, 24


@dataclass(frozen=True)
class Rental:
    machine: str
    count: int
    cost: float
    prediction: Prediction


@dataclass(frozen=True)
class Advice:
    """Its fields are those of ``ballast advise --json``."""

    run_id: str
    # The least equal shape on which every task fits in memory and little is spilled, and the options that give it.
    workers: str
    threads: int
    strategy: str
    seconds: float
    options: str
    jobqueue: str
    # Time and cost against the limit, and the least shape that is about as fast as any, if the advised one is not.
    curve: list[Point]
    roomy: Prediction | None
    # The least equal shape on which every task fits, however much it spills, if that is much smaller.
    tight: Prediction | None
    # The least equal shape, with the run's own threads, on which plain Dask loses no worker and spills little.
    plain_dask: Prediction | None
    unequal: Prediction | None
    outgrowing: str | None
    workers_that_pay: int
    strategies: list[Prediction]
    scaling: list[Prediction]
    rentals: list[Rental]
    # The run that ``--verify`` made on the advised shape: its id, status, seconds and deaths.
    measured: dict[str, Any] | None = None
    predicted: bool = True
    # Further lines of the text.
    notes: list[str] = field(default_factory=list)

    def parts(self) -> list[str | pd.DataFrame]:
        """Lines of text, and tables."""
        best, knee = self.strategies[0], self.roomy or self.strategies[0]
        tight, plain = self.tight, None if self.plain_dask == best else self.plain_dask
        at_size = f", at size {float(best.changed['size']):,.10g}" if "size" in best.changed else ""
        parts: list[str | pd.DataFrame | None] = [
            f"Predicted, not measured, from run {self.run_id}{at_size}.\n",
            f"The smallest equal shape that fits each task and spills little is {best.workers}, under {best.strategy}.",
            f"  Ballast:        {self.options}\n  dask-jobqueue:  {self.jobqueue}",
            self._verified(),
            self.outgrowing,
            f"Tasks also fit in {tight.workers}, which spills and takes {duration(tight.seconds)}." if tight else None,
            f"Plain Dask would need {plain.workers}, and take {duration(plain.seconds)}." if plain else None,
            *self.notes,
            f"On {best.hardware}:",
            pd.DataFrame([{"strategy": each.strategy} | _figures(each) for each in self.strategies]),
            f"\nThe knee is {knee.workers}, at {duration(knee.seconds)}: more memory saves under a tenth of the time.",
            self._curve(),
        ]
        if self.scaling:
            pays = counted(self.workers_that_pay, "worker")
            parts.append(f"\nBeyond {pays} of that size, doubling the number saves under a fifth of the time.")
            parts.append(f"On {self.scaling[0].hardware}:")
            parts.append(pd.DataFrame([{"workers": each.workers} | _figures(each) for each in self.scaling]))
        if rentals := self.rentals[:_SHOWN_RENTALS]:
            parts.append(f"\nThe cheapest is {rentals[0].count} x {rentals[0].machine}, one worker on each:")
            rows = [
                {"type": r.machine, "count": r.count, "cost": f"{r.cost:.3g}"} | _figures(r.prediction) for r in rentals
            ]
            parts.append(pd.DataFrame(rows))
        if caveats := dict.fromkeys(reason for each in (best, *self.scaling[-1:]) for reason in each.caveats):
            parts.append(f"\nOutside what was validated: {'; '.join(caveats)}.")
        return [part for part in parts if part is not None]

    def __repr__(self) -> str:
        return "\n".join(part if isinstance(part, str) else part.to_string(index=False) for part in self.parts())

    def _repr_html_(self) -> str:
        return "".join(
            f"<p>{html.escape(part.strip())}</p>" if isinstance(part, str) else part.to_html(index=False)
            for part in self.parts()
        )

    def _verified(self) -> str | None:
        if not (run := self.measured):
            return None
        ended = f"{run['status']} in {duration(run['seconds'])} with {counted(run['worker_deaths'] or 0, 'death')}"
        ended += f" and {size(run['overflow_bytes'])} of overflow" if run["overflow_bytes"] else ""
        once = self.strategies[0].one_time_seconds
        predicted = f"{duration(self.seconds + once)} predicted{' with first imports' if once else ''}"
        return f"Measured there, in run {run['run_id']}: {ended}, against {predicted}."

    def _curve(self) -> pd.DataFrame:
        longest = max(point.seconds for point in self.curve)
        return pd.DataFrame(
            {"limit": size(point.limit_bytes) + " (knee)" * point.is_knee, "time": duration(point.seconds)}
            | {"GB-hours": amount(point.gb_hours)}
            | ({} if point.cost is None else {"cost": amount(point.cost)})
            | {
                "overflow": size(point.overflow_bytes),
                "": ("#" * round(_BAR_LETTERS * point.seconds / longest)).ljust(_BAR_LETTERS, "."),
            }
            for point in self.curve
        )


def written(shape: Shape) -> str:
    return describe_shape(tuple(WorkerShape(worker.memory_bytes) for worker in shape))


def options(shape: Shape, strategy: str) -> str:
    return f"--workers {written(shape)} --threads {shape[0].threads} --strategy {strategy}"


def jobqueue(shape: Shape) -> str:
    """Its last kind of worker is the usual job. A larger one is started when a task needs it."""
    *larger, (count, memory) = (part.split("x") for part in written(shape).split(","))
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

"""Reads the options of ``predict`` and ``advise``, for the commands and for ``Run``, and stores the answers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from dask_ballast.analysis.runs import Run, StoredRuns
from dask_ballast.analysis.usage.machines import read_machines
from dask_ballast.analysis.usage.prices import prices
from dask_ballast.prediction.advice import Advice
from dask_ballast.prediction.advise import Adviser
from dask_ballast.prediction.predict import Predictor
from dask_ballast.prediction.results import Prediction
from dask_ballast.prediction.scale import AtScale
from dask_ballast.store import predictions
from dask_ballast.store.durations import seconds_of
from dask_ballast.store.errors import BallastError
from dask_ballast.store.shapes import parse_shape
from dask_ballast.store.units import link_bytes_per_second


def predict(
    run: Run,
    workers: Any = None,
    *,
    threads: int | None = None,
    group: int | None = None,
    strategy: str | None = None,
    scale: float | None = None,
    network: str | None = None,
    cores: int | None = None,
    changed: Mapping[str, Any] | None = None,
) -> Prediction:
    predictor = _predictor(run, scale)
    shape = predictor.shape if workers is None else parse_shape(workers, predictor.shape[0].threads)
    shape = tuple(
        replace(worker, threads=threads or worker.threads, group=str(at // group) if group else worker.group)
        for at, worker in enumerate(shape)
    )
    if not strategy and predictor.strategy != (own := run.info["strategy"]):
        raise BallastError(
            f"strategy: {own} is not installed, so it cannot be simulated; name one that is, such as dask"
        )
    found = predictor.predict(predictor.hardware(shape, _link(network), cores), strategy or predictor.strategy, changed)
    predictions.save(run.path, found.label, found)
    return found


def advise(
    run: Run,
    *,
    machines: str | Path | None = None,
    deadline: str | float | None = None,
    scale: float | None = None,
    network: str | None = None,
    cores: int | None = None,
    changed: Mapping[str, Any] | None = None,
) -> Advice:
    if deadline and not machines:
        raise BallastError("--deadline: needs --machines, a CSV file of the types that you could rent")
    try:
        seconds = seconds_of(deadline) if deadline else None
    except ValueError as error:
        raise BallastError(f"--deadline: {error}") from None
    types = read_machines(Path(machines).expanduser()) if machines else []
    adviser = Adviser(_predictor(run, scale), _link(network), cores, changed or {})
    advice = adviser.advice(types, seconds, prices(machines))
    predictions.save_curve(run.path, advice.curve)
    return advice


def _predictor(run: Run, scale: float | None) -> Predictor:
    if scale is not None and not 1 <= scale <= 1e9:
        raise BallastError("--scale: is not a number from 1; write it like 10")
    return Predictor(run) if scale is None else AtScale(StoredRuns(run.path.parent), run.run_id, scale)


def _link(given: str | None) -> float | None:
    try:
        return None if given is None else link_bytes_per_second(given)
    except ValueError:
        raise BallastError(f"--network: cannot read {given!r}; write it like 1Gbit or 100MB/s") from None

"""The interface between a workload's ``Forecast`` and the simulator in ``prediction``, which runs it."""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dask_ballast.mapping.strategies.strategy import Demand
from dask_ballast.store.errors import BallastError, unknown
from dask_ballast.store.schema import Shape
from dask_ballast.workloads.supersteps import parts
from dask_ballast.workloads.supersteps.parts import Held, Part

# The settings in an experiment's ``[workload]`` table.
Keys = Mapping[str, Any]
# The keys that ``--set`` may change, each with its allowed words or a function that parses its value.
Settable = Mapping[str, Sequence[str] | Callable[[str], Any]]
# A generator that plays the client. It yields results to wait for, or seconds to sleep.
Script = Generator[Any, None, None]


class Cost(NamedTuple):
    output_bytes: float = 0
    seconds: float = 0
    need_bytes: float = 0


class Stage(NamedTuple):
    """What all workers do between two barriers of a round. Arrays are indexed by worker."""

    seconds: NDArray[Any] | float = 0.0
    # A matrix of senders by receivers. Each nonzero pair sends one message in each slice.
    sent_bytes: NDArray[Any] | None = None
    # The memory that each worker holds until the next stage, beyond the round's inputs. None means no change.
    held_bytes: NDArray[Any] | None = None
    # With several slices, computing one overlaps with sending another.
    slices: int = 1


class Movable(NamedTuple):
    """A part that reads ``bytes`` of a fragment, and that another worker may take over."""

    part: Part
    cost: Cost
    fragment: int
    bytes: int
    # The share of its time in which it holds the GIL.
    gil_share: float = 0.0


@dataclass(frozen=True)
class Recorded:
    """The recorded run from which a forecast starts."""

    run_id: str
    keys: Keys
    # The workload's ``Measured.outline``, with each superstep's outline in a list under ``steps``.
    outline: Any
    seconds: float
    workers: int
    # What all workers held when the timer started.
    held_bytes: int
    tasks: pd.DataFrame
    steps: pd.DataFrame
    own_table: Callable[[str], pd.DataFrame]
    calibration: Mapping[str, Any]


class SimulatedCluster(Protocol):
    """The cluster that a script drives, for one simulation. Workers are numbered as ``names`` lists them."""

    names: list[str]
    limits: list[int]
    shape: Shape
    # A workload that answers requests appends each request's latency, in seconds.
    latencies: list[float]

    def now(self) -> float: ...
    def generator(self) -> np.random.Generator: ...
    def hold(self, phase: str, worker: int, size: float) -> Held: ...
    def map_buckets(self, homes: Sequence[str], demand: Demand) -> parts.Mapping: ...
    def make_room(self, tasks: int) -> None: ...
    def add(self, part: Part, cost: Cost) -> Held: ...
    def submit(self, wanted: Sequence[Held]) -> Script: ...
    def balance(self, pieces: Sequence[Movable], readers: Sequence[Sequence[int]], moving: bool) -> Script: ...
    def round(self) -> Script: ...
    def stage(self, stage: Stage) -> Script: ...
    def compute(self, seconds: float) -> Script: ...


class Forecast:
    """Models a recorded workload's costs on any shape. It is built from a ``Recorded``, and is immutable."""

    settable: ClassVar[Settable] = {}
    # Whether its costs are nominal, and are scaled so that each phase takes what it took in the recorded run.
    nominal: ClassVar[bool] = True

    def changed(self, keys: Keys, given: Keys) -> Keys:
        """The workload's keys, with the values that ``--set`` gives."""
        found = dict(keys)
        for key, value in given.items():
            if not self.settable:
                raise BallastError("--set: is for built-in workloads; a job of your own is replayed as it was")
            if key not in self.settable:
                raise BallastError(f"--set: {unknown('key', key, self.settable)}")
            allowed, text = self.settable[key], str(value)
            if not callable(allowed) and text.lower() not in allowed:
                raise BallastError(f"--set {key}: {unknown('value', text, allowed)}")
            try:
                found[key] = allowed(text) if callable(allowed) else text.lower()
            except ValueError:
                raise BallastError(f"--set {key}: cannot read {text!r}; give {allowed.__doc__}") from None
        return found

    def reshape(self, shape: Shape, keys: Keys) -> Shape:
        return shape

    def caveats(self, shape: Shape, keys: Keys) -> list[str]:
        return []

    def script(self, cluster: SimulatedCluster, keys: Keys) -> Script:
        raise NotImplementedError


def positive(kind: type) -> Callable[[str], Any]:
    """A parser of positive numbers for ``Settable``. Its docstring describes them in error messages."""

    def read(text: str) -> Any:
        if not 0 < (value := kind(text)) < 1e12:
            raise ValueError
        return value

    read.__doc__ = "a whole number from 1" if kind is int else "a number above 0"
    return read

"""What turns a recorded run into a job for any shape."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dask_ballast.analysis.runs import Run
from dask_ballast.mapping.strategies.strategy import BUCKETS, Demand
from dask_ballast.prediction.simulator.job import Compute, Script, Work
from dask_ballast.prediction.simulator.scheduler import Simulation
from dask_ballast.store.schema import Shape

# The keys of ``[workload]``.
Keys = Mapping[str, Any]
# What a key may be set to: one of some words, or a value of a type.
Settable = Mapping[str, Sequence[str] | Callable[[str], Any]]
# Any task takes about this long, however little it does.
_CALL_SECONDS = 6e-5


class Model:
    settable: ClassVar[Settable] = {}
    # Whether its costs are nominal until ``settle`` has seen one simulation of the recorded run.
    fitted: ClassVar[bool] = False

    def __init__(self, run: Run) -> None:
        self.keys: Keys = run.info["settings"].get("workload", {})

    def reshape(self, shape: Shape, keys: Keys) -> Shape:
        return shape

    def caveats(self, shape: Shape, keys: Keys) -> list[str]:
        return []

    def script(self, simulation: Simulation, keys: Keys) -> Script:
        raise NotImplementedError

    def settle(self) -> None:
        """Called once, after the recorded run has been simulated."""


class Repartitioned(Model):
    """A built-in workload. Its tasks are made anew, and scaled so that each kind costs what the recorded ones did."""

    fitted = True

    def __init__(self, run: Run, outline: Mapping[str, Any], by_step: bool = True) -> None:
        super().__init__(run)
        self.outline = outline
        self.tasks = tasks = own_times(run.tasks.query("status == 'ok'").drop_duplicates("key"))
        samples = run.samples
        self.held_bytes = int(samples.groupby("worker")[["managed_bytes", "spilled_bytes"]].first().sum().sum())
        self._recorded = (
            (tasks if by_step else tasks.assign(step=0))
            .groupby(["prefix", "step"])[["cpu_seconds", "need_bytes"]]
            .sum()
        )
        self._nominal: defaultdict[tuple[str, int], list[float]] | None = defaultdict(lambda: [0.0, 0.0])
        self._scales: dict[Any, tuple[float, float]] = {None: (1.0, 1.0)}
        self._made: list[Work] = []

    def add(
        self, prefix: str, step: int, on: str | None, needs: Sequence[Work], seconds: float, output: float, need: float
    ) -> Work:
        """A task of the superstep that is being built. ``step`` is the recorded one that it is like."""
        seconds += _CALL_SECONDS
        if self._nominal is not None:
            sums = self._nominal[prefix, step]
            sums[0] += seconds
            sums[1] += need
        scales = self._scales
        time_scale, need_scale = scales.get((prefix, step)) or scales.get(prefix) or scales[None]
        work = Work(prefix, needs, seconds * time_scale, 0.0, int(output), int(need * need_scale), (on,) if on else ())
        self._made.append(work)
        return work

    def superstep(self, simulation: Simulation, wanted: Sequence[Work], awaited: Sequence[Work]) -> Script:
        made, self._made = self._made, []
        yield from entering(simulation, len(made))
        simulation.submit(made, wanted)
        yield awaited

    def start(self) -> None:
        """Forget the tasks of a simulation that ended in mid-step."""
        self._made = []

    def settle(self) -> None:
        assert self._nominal is not None
        rows, self._nominal = [(*key, *sums) for key, sums in self._nominal.items()], None
        nominal = pd.DataFrame(rows, columns=["prefix", "step", "seconds", "bytes"]).set_index(["prefix", "step"])
        both = nominal.join(self._recorded, how="inner")
        by_kind = both.groupby(level=0).sum()
        # Memory is read in pages, and freed pages hide it, so its scale is bounded and never by step.
        needs = (by_kind["need_bytes"] / by_kind["bytes"].clip(lower=1)).clip(0.3, 3).to_dict()
        for kind, scale in (by_kind["cpu_seconds"] / by_kind["seconds"]).items():
            self._scales[kind] = (scale, needs[kind])
        for key, scale in zip(both.index, both["cpu_seconds"] / both["seconds"], strict=True):
            self._scales[key] = (scale, needs[key[0]])
        if len(both):
            self._scales[None] = (both["cpu_seconds"].sum() / both["seconds"].sum(), 1.0)


def entering(simulation: Simulation, tasks: int) -> Script:
    """The client's part of a superstep: its graph, and what the barrier takes beyond one task."""
    costs = simulation.costs
    one_task = costs.message_seconds + costs.graph_seconds + costs.scheduler_seconds + costs.worker_seconds
    yield max(0.0, costs.barrier_seconds - one_task)
    yield Compute(tasks * costs.graph_seconds)


def own_times(tasks: pd.DataFrame) -> pd.DataFrame:
    """Where the kernel did not divide a task's time, all of it counts as CPU."""
    whole = tasks["stop"] - tasks["start"]
    zeros = dict.fromkeys(["blocked_seconds", "need_bytes", "output_bytes"], 0)
    return tasks.assign(cpu_seconds=tasks["cpu_seconds"].fillna(whole)).fillna(zeros)


def bucket_table(simulation: Simulation, homes: Sequence[str], demand: Demand) -> tuple[NDArray[np.int64], bool]:
    """The number of the worker for each home's buckets, and whether the strategy has a table at all."""
    table = simulation.placing.strategy.table(homes, simulation.placing.expected, demand)
    if table is None:
        return at_home(len(homes)), False
    number = {name: at for at, name in enumerate(homes)}
    return np.array([[number[name] for name in table[home]] for home in homes]), True


def at_home(workers: int) -> NDArray[np.int64]:
    return np.repeat(np.arange(workers)[:, None], BUCKETS, axis=1)


def by_pair(table: NDArray[np.int64], weights: NDArray[Any]) -> NDArray[np.float64]:
    """The weights of the buckets, summed by home and by the worker that the table names."""
    count = len(table)
    cells = np.arange(count)[:, None] * count + table
    return np.asarray(np.bincount(cells.ravel(), weights.ravel(), count * count).reshape(count, count), float)


def total_bytes(works: Iterable[Work]) -> int:
    return sum(work.output_bytes for work in works)


def positive(kind: type) -> Callable[[str], Any]:
    def read(text: str) -> Any:
        if not 0 < (value := kind(text)) < 1e12:
            raise ValueError
        return value

    read.__doc__ = "a whole number from 1" if kind is int else "a number above 0"
    return read

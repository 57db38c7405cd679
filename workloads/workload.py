"""``Workload``: the interface through which the experiment runner loads, runs, verifies and measures a workload."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Discriminator, Field, ValidationInfo

from dask_ballast.store.schema import Shape

if TYPE_CHECKING:
    import pandas as pd
    from distributed import Client


@dataclass
class Step:
    """One superstep. The workload counts what each worker did in it."""

    number: int
    items: Counter[str] = field(default_factory=Counter)
    work: Counter[str] = field(default_factory=Counter)
    # Statistics of this superstep for the workload's forecast, independent of the cluster's shape.
    outline: Mapping[str, Any] = field(default_factory=dict)
    # By worker: start, stop, compute seconds and transfer seconds, if the superstep ran inside a long task.
    timed: dict[str, tuple[float, float, float, float]] = field(default_factory=dict)


StepTimer = Callable[[], AbstractContextManager[Step]]
# The timers of this process's active recordings, by scheduler address.
step_timers: dict[str, StepTimer] = {}


def untimed() -> AbstractContextManager[Step]:
    return nullcontext(Step(0))


def _beside_experiment(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", ".")).joinpath(path.expanduser()).absolute()


InputPath = Annotated[Path, Field(strict=False), AfterValidator(_beside_experiment)]


class Settings(BaseModel):
    """A table of an experiment file."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


def _form(value: Any) -> str:
    return "(table)" if isinstance(value, dict | Settings) else "(list)" if isinstance(value, list) else "(file)"


# For a key that may be a file, a list or a table: errors then speak only of the form that was given.
BY_FORM = Discriminator(_form)


@dataclass(frozen=True)
class Measured:
    """A workload's own figures for ``store.runs``, its own tables, and the statistics for its forecast."""

    figures: dict[str, float | None] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    outline: Mapping[str, Any] = field(default_factory=dict)


class Workload:
    """Constructed once per variant, before any cluster starts. The constructor checks the input."""

    settings_type: ClassVar[type[Settings]]
    # Built-in workloads pin tasks through the placement plugin, and clean up after themselves.
    built_in: ClassVar[bool] = True
    # Set by a workload that overrides ``reshape``, which is then constructed once per shape.
    shapes_cluster: ClassVar[bool] = False

    def __init__(self, settings: Any, seed: int) -> None:
        raise NotImplementedError

    def inputs(self) -> list[Path]:
        """The files and folders on which the result depends."""
        return self.worker_inputs()

    def worker_inputs(self) -> list[Path]:
        """The inputs that the workers read."""
        return []

    def accounts(self) -> list[str]:
        """How each input file was read, a line each."""
        return []

    def reshape(self, shape: Shape) -> Shape:
        """The local cluster to start, given the experiment's."""
        return shape

    def check_workers(self, names: list[str]) -> None:
        """Raise if the workload cannot run on workers with these names."""

    def load(self, client: Client) -> Any:
        """Put the data on the workers and load their kernels. Not timed."""

    def run(self, client: Client, loaded: Any, step: StepTimer) -> Any:
        """The timed part."""
        raise NotImplementedError

    def collect(self, client: Client, answer: Any) -> Any:
        """Fetch an answer that ``run`` left on the workers. Not timed."""
        return answer

    def result(self, answer: Any) -> pd.DataFrame:
        """The collected answer, in the input's own terms."""
        raise NotImplementedError

    def verify(self, answer: Any) -> str | None:
        """What is wrong with the answer, if anything."""
        return None

    def measure(self, answer: Any, steps: pd.DataFrame) -> Measured:
        return Measured()

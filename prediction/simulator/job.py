"""What the simulator runs: tasks, and a script that plays the client."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dask_ballast.mapping.core.learning import Observation

RELEASED, WAITING, READY, ASSIGNED, DONE = range(5)


@dataclass(slots=True, eq=False)
class SimulatedTask:
    """One task. A simulation changes its state, so it cannot be used in another."""

    prefix: str
    needs: Sequence[SimulatedTask] = ()
    cpu_seconds: float = 0.0
    blocked_seconds: float = 0.0
    output_bytes: int = 0
    # The most that it takes beyond its inputs, with its output.
    need_bytes: int = 0
    # The workers that it is restricted to.
    on: Sequence[str] = ()
    # The size of its task group, if that is rootish. Dask queues a group larger than twice the threads.
    kin: int = 0
    declared_bytes: int = 0
    key: str = ""
    function: int | None = None
    priority: Any = None
    shuffle: Shuffle | None = None
    # Bytes that it moves by itself, as source, target and size.
    exchanges: Sequence[tuple[str, str, int]] = ()
    # What allocators had kept from earlier tasks, in the process of a worker that began one of its kind.
    leftover_bytes: int = 0
    # What its process keeps of its need for good.
    leak_bytes: int = 0
    # CPU that other threads of its process spend for it meanwhile, such as a library's.
    helper_seconds: float = 0.0
    # The part of its own CPU time in which it holds the GIL.
    gil_share: float = 0.0
    shuffled_bytes: int = 0
    # The part of its output that it did not allocate: a view of its inputs, or a size that Dask overstates.
    viewed_bytes: int = 0

    state: int = RELEASED
    wanted: bool = False
    dependents: list[SimulatedTask] = field(default_factory=list)
    # Both are of the class ``Node``, which is defined in terms of this one.
    holders: list[Any] = field(default_factory=list)
    node: Any = None
    started: bool = False
    # Inputs that do not exist yet, or once it is assigned, that its worker lacks. Dependents yet to finish.
    missing: int = 0
    waiters: int = 0
    deaths: int = 0
    # What the placement tells admission of it.
    notes: tuple[int, bool, bool] = (0, False, False)

    @property
    def input_bytes(self) -> int:
        return sum([need.output_bytes for need in self.needs])

    def observation(self, shared: bool) -> Observation:
        """What placement and admission learn when it ends."""
        sizes = (self.input_bytes, self.need_bytes, self.output_bytes)
        return Observation(self.prefix, *sizes, shared, code=self.function)


@dataclass(eq=False)
class Shuffle:
    """A P2P shuffle: senders push their input to the workers that were chosen for the outputs."""

    senders: Sequence[SimulatedTask]
    barrier: SimulatedTask
    outputs: Sequence[SimulatedTask]
    # The share of the bytes that each worker receives. Empty until the first sender is placed.
    shares: dict[str, float] = field(default_factory=dict)


class Compute(NamedTuple):
    seconds: float


# The client waits for tasks, sleeps for some seconds, or computes in the scheduler's process.
Script = Generator[Sequence[SimulatedTask] | float | Compute, None, None]


class Unfinished(Exception):
    """The simulated job fails, for the reason given."""

"""What the core is told and what it answers. ``T`` is whatever stands for a task on the cluster."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

from dask_ballast.mapping.core.promises import Account
from dask_ballast.mapping.strategies.strategy import Task, Wait, Worker
from dask_ballast.store.enums import EventKind

T = TypeVar("T", bound=Hashable, contravariant=True)
# A worker's name, ``Strategy.DASK``, a wait with its reason, or the error that fails the task.
Decision = str | Wait | BaseException


@dataclass(slots=True)
class ReadyTask(Task):
    """A task as a scheduler sees it. The core adds what it has learned before a strategy reads it."""

    # Of a client whose tasks are left to Dask.
    foreign: bool = False
    # Stands for the user's own function that it calls, if that is plain to see.
    function: Hashable = None
    # Stands for all the user's functions in it. With the prefix, it makes the task's kind.
    code: Hashable = None
    # The priority that the user gave it, and whether Dask would let it wait on the scheduler.
    user_priority: float = 0
    queueable: bool = True
    actor: bool = False
    declared_bytes: int | None = None
    # The worker that a built-in workload chose for it.
    pin: str | None = None
    # The running workers that an actor or a task with restrictions may use. Dask's queue cannot hold those.
    allowed: Sequence[Worker] | None = None
    # If it only prefers those, all that it may use.
    fallback: Sequence[Worker] | None = None

    def notes_for(self, worker: Worker) -> tuple[int, bool, bool]:
        """What the worker's admission is told: the expected need, whether it is declared, and whether it may move."""
        free = self.allowed is None and self.pin is None and not self.foreign
        movable = free and self.peak_bytes is None and worker.memory_limit_bytes < self.largest_limit_bytes
        return (self.peak_bytes or 0) + self.output_bytes, self.declared_bytes is not None, movable


class Culprit(NamedTuple):
    """A task that was running when its worker died."""

    item: Any
    prefix: str
    input_bytes: int
    # What it had taken, if the worker died of memory, and what the worker held for others.
    taken_bytes: int | None
    other_bytes: int
    # The file and line that took it.
    place: str | None = None
    code: Hashable = None


class Cluster(Protocol[T]):
    """The core's view of a cluster, real or simulated. Lists of workers are sorted by name."""

    accounts: dict[str, Account]
    running: Sequence[Worker]
    # Those that run, or will again: paused and restarting ones too.
    expected: Sequence[Worker]
    largest_limit_bytes: int
    # The largest limit among workers that left a moment ago or can be started, and how long any other is waited for.
    coming_limit_bytes: int
    offered_limit_bytes: int
    worker_wait_seconds: float
    any_held_up: bool

    def now(self) -> float: ...

    def describe(self, item: T) -> ReadyTask:
        """Also brings the workers' records up to date."""

    def has_free_slot(self) -> bool: ...

    def is_idle(self) -> bool:
        """Whether there are running workers, and none has a task."""

    def carry_out(self, item: T, decision: str | BaseException) -> bool:
        """Act on a task that waited. False if it was left to Dask, and Dask lets it wait too."""

    def report(self, kind: EventKind, item: T | None, detail: str, error: Exception | None) -> None: ...

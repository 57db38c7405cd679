"""The inputs and outputs of ``Placer``. ``T`` is the cluster's own task type, such as ``TaskState``."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence, Sized
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

from dask_ballast.mapping.core.promises import Account
from dask_ballast.mapping.strategies.strategy import Task, Wait, Worker
from dask_ballast.store.enums import EventKind

T = TypeVar("T", bound=Hashable, contravariant=True)
# A worker's name, ``Strategy.DASK``, a wait with its reason, or the error that fails the task.
Decision = str | Wait | BaseException
_CHAIN_STEPS = 8


@dataclass(slots=True)
class ReadyTask(Task):
    """A task as a scheduler sees it. The core adds what it has learned before a strategy reads it."""

    # Submitted by a client whose tasks Dask places.
    foreign: bool = False
    # A digest of the user's function, if the task calls one directly.
    function: Hashable = None
    # A digest of all the user's functions in the task. The prefix and this digest identify the task's kind.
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
    # With loose restrictions, ``allowed`` is a preference, and these are all the workers that it may use.
    fallback: Sequence[Worker] | None = None

    def notes_for(self, worker: Worker) -> tuple[int, bool, bool]:
        """Hints for the worker's guard: the expected need, whether it is declared, and whether the task may move."""
        free = self.allowed is None and self.pin is None and not self.foreign
        movable = free and self.peak_bytes is None and worker.memory_limit_bytes < self.largest_limit_bytes
        return (self.peak_bytes or 0) + self.output_bytes, self.declared_bytes is not None, movable


class Culprit(NamedTuple):
    """A task that was running when its worker died."""

    item: Any
    prefix: str
    input_bytes: int
    # The memory that the task had allocated, if the worker died of memory, and the memory held for other tasks.
    taken_bytes: int | None
    other_bytes: int
    # The file and line that allocated ``taken_bytes``.
    place: str | None = None
    code: Hashable = None


class Cluster(Protocol[T]):
    """The core's view of a cluster, real or simulated. Lists of workers are sorted by name."""

    accounts: dict[str, Account]
    running: Sequence[Worker]
    # The running workers, plus the paused and restarting ones.
    expected: Sequence[Worker]
    largest_limit_bytes: int
    # The largest limit among workers that were running recently or can be started; the largest among those that an
    # adaptive cluster can start; and ``ballast.worker-wait``.
    coming_limit_bytes: int
    offered_limit_bytes: int
    worker_wait_seconds: float
    any_held_up: bool

    def now(self) -> float: ...

    def describe(self, item: T) -> ReadyTask:
        """Describe the task, and refresh the ``Worker`` records."""

    def has_free_slot(self) -> bool: ...

    def is_idle(self) -> bool:
        """Whether there are running workers, and none has a task."""

    def carry_out(self, item: T, decision: str | BaseException) -> bool:
        """Apply a decision to a waiting task. False if the decision is left to Dask, which also keeps it queued."""

    def report(self, kind: EventKind, item: T | None, detail: str, error: Exception | None) -> None: ...


def is_used_alone(task: Any, inputs_of: Callable[[Any], Sized]) -> bool:
    """Whether a task's ``dependents`` lead to an end of the graph, along a short chain without forks or joins."""
    for step in range(_CHAIN_STEPS):
        if not task.dependents:
            return step > 0
        if len(task.dependents) > 1 or len(inputs_of(task := next(iter(task.dependents)))) > 1:
            break
    return False

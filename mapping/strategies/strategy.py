"""The ``Strategy`` interface, and the records of workers and tasks that a strategy reads."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, ClassVar, Final

from dask_ballast.mapping.memory import NEGLIGIBLE_SHARE, Load, Thresholds

BUCKETS: Final = 100
# For each home, the worker that processes each of its buckets.
Table = dict[str, list[str]]
# Bounds on a batch of root tasks: count, total memory and total time. A worker may finish a batch behind the rest.
_BATCH_TASKS, _BATCH_BYTES, _BATCH_SECONDS = 16, 256 * 2**20, 0.25


@dataclass(slots=True, eq=False)
class Worker:
    """A worker as it is now. Read it and never change it: it is updated in place, for speed."""

    name: str
    memory_limit_bytes: int
    threads: int = 1
    # Tasks that it has been given and has not finished, and how many more Dask's queuing would give it.
    assigned: int = 0
    free_slots: int = 2
    busy_seconds: float = 0.0
    # Results that it holds, those of them that are on disk, and all its other memory.
    held_bytes: int = 0
    spilled_bytes: int = 0
    unmanaged_bytes: int = 0
    # What its assigned tasks will fetch and return.
    promised_bytes: int = 0
    # The needs of the assigned tasks that could run beside one more, and the largest of the rest.
    beside_peak_bytes: int = 0
    next_peak_bytes: int = 0
    # Assigned tasks whose need is not known, and how many of them are too recent for a heartbeat to show their memory.
    unmeasured: int = 0
    untried: int = 0
    # Tasks that wait on the scheduler with large inputs on this worker.
    backlog: int = 0
    cpu_percent: float = 0.0
    # The worker's last heartbeat, with any custom metrics.
    metrics: Mapping[str, Any] = field(default_factory=dict)
    thresholds: Thresholds = field(default_factory=Thresholds)
    # The part of its unmanaged memory that came with the tasks that run now.
    passing_bytes: int = 0
    # A task there runs far longer than expected, so it may be waiting for another.
    held_up: bool = False
    # The priority of the first task that waits for room here.
    kept_for: Any = None

    @property
    def available_bytes(self) -> int:
        """Its limit, less its process and what its assigned tasks will fetch and return."""
        used = self.unmanaged_bytes + self.held_bytes - self.spilled_bytes + self.promised_bytes
        return self.memory_limit_bytes - used

    @property
    def room_alone_bytes(self) -> int:
        """For one task and its inputs, when nothing else runs and all that can be is spilled."""
        kept = self.unmanaged_bytes - self.passing_bytes + (0 if self.thresholds.spills else self.held_bytes)
        return self.thresholds.ceiling_bytes(self.memory_limit_bytes) - kept

    def load(self, task: Task) -> Load:
        """Its memory if the task ran now."""
        beside = self.beside_peak_bytes + self.passing_bytes if self.threads > 1 and self.assigned else 0
        results = max(0, self.held_bytes + self.promised_bytes - task.local_bytes.get(self.name, 0))
        idle = self.thresholds.lasting_bytes(self.unmanaged_bytes - self.passing_bytes, self.memory_limit_bytes)
        return Load(idle + task.input_bytes, (task.peak_bytes or 0) + task.output_bytes, beside, results)

    def keeps_room_from(self, task: Task) -> bool:
        """Whether the task must wait, so as not to take the room that a task of higher priority waits for."""
        if self.kept_for is None or not self.assigned or task.priority <= self.kept_for:
            return False
        return (
            task.peak_bytes is None or task.peak_bytes + task.output_bytes > NEGLIGIBLE_SHARE * self.memory_limit_bytes
        )


@dataclass(slots=True)
class Task:
    """A task that is ready to run, with what is known of its kind."""

    key: Hashable
    prefix: str
    input_bytes: int = 0
    # Input bytes by the name of each worker that holds some, and the worker that holds most.
    local_bytes: Mapping[str, int] = field(default_factory=dict)
    home: str | None = None
    # A task that Dask would queue, or that has no inputs. Starting it early only fills memory.
    root: bool = False
    # Memory that it uses only while it runs; None for a kind never measured.
    peak_bytes: int | None = None
    output_bytes: int = 0
    # What it is certain to need, with its inputs: declared, or shown by a death.
    certain_bytes: int = 0
    # The largest limit of a worker that it has killed.
    killed_limit_bytes: int = 0
    # The largest limit among the workers that it may use, paused and restarting ones included.
    largest_limit_bytes: int = 0
    # How long no task at all has been placed.
    stalled_seconds: float = 0.0
    # Set while a worker is held up: the most that any busy worker uses beyond its results.
    standstill_bytes: int | None = None
    bytes_per_second: float = 100e6
    # How long its kind takes; None before one has finished.
    seconds: float | None = None
    # Dask's priority. Lower values run first.
    priority: Any = None
    # Its result is used, but never together with another, so a batch of such tasks would save no transfer.
    used_alone: bool = False

    @property
    def is_instant(self) -> bool:
        """Whether its kind is measured to take under 1 ms and 1 MiB, so that its messages cost more than it does."""
        quick = self.seconds is not None and self.seconds < 0.001
        return quick and self.peak_bytes is not None and self.input_bytes + self.peak_bytes + self.output_bytes < 2**20

    @property
    def batch_size(self) -> int:
        """How many root tasks of its kind are short and small enough to be sent to one worker together."""
        if not self.root or self.seconds is None or self.peak_bytes is None:
            return 1
        if self.used_alone and self.output_bytes >= 2**20:
            return 1
        by_size = _BATCH_BYTES // (1 + self.input_bytes + self.peak_bytes + self.output_bytes)
        return max(1, int(min(_BATCH_TASKS, by_size, _BATCH_SECONDS / max(self.seconds, 1e-6))))


@dataclass(frozen=True)
class Demand:
    """The memory that a superstep of a built-in workload takes."""

    # The memory for all of each home's work. A share of the buckets takes the same share of it.
    home_bytes: Mapping[str, int]
    # No worker needs more, however much work it gets.
    most_bytes: int


class Reason(StrEnum):
    ABSENT = "a worker was paused or restarting"
    BUSY = "the strategy wanted a worker that was busy"
    QUEUE = "tasks like it were ahead"
    UNMEASURED = "its kind had not been measured yet"
    ROOM = "it did not fit on the idle workers"
    LARGER = "no worker was large enough, and one might have come"


@dataclass(frozen=True)
class Wait:
    """The answer of a built-in strategy that waits. Like None it is false."""

    reason: Reason
    # The worker that it waits for, if it is one in particular.
    worker: str | None = None

    def __bool__(self) -> bool:
        return False


class TaskTooLarge(MemoryError):
    """Raised by a strategy to fail one task that no worker can hold."""


class Strategy:
    """A rule that maps work to workers. Subclass it and write ``choose``.

    Examples
    --------
    >>> class Emptiest(ballast.Strategy):
    ...     def choose(self, task, workers):
    ...         return max(workers, key=lambda worker: worker.available_bytes).name
    >>> with ballast.record(client, Emptiest()) as run:
    ...     client.submit(sum, range(4)).result()
    6
    """

    # The answer of ``choose`` that leaves the decision to Dask. No worker can have this name.
    DASK: Final = "\0dask"
    # Whether ``Task.peak_bytes`` and ``Task.output_bytes`` are measured, which needs a probe on the workers.
    learns: ClassVar[bool] = True
    # Whether each worker gets the guard that keeps tasks from killing it. That needs ``learns``.
    guards: ClassVar[bool] = False

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def parameters(self) -> dict[str, Any]:
        """What a run keeps of it: its public attributes that are numbers or text."""
        return {
            name: value for name, value in vars(self).items() if name[0] != "_" and isinstance(value, int | float | str)
        }

    def choose(self, task: Task, workers: Sequence[Worker]) -> str | Wait | None:
        """The name of the worker that gets the task, or None to wait and be asked again.

        Parameters
        ----------
        task
            The task to place.
        workers
            The running workers that the task's restrictions allow, sorted by name.
        """
        raise NotImplementedError(f"{type(self).__name__} must define choose(task, workers)")

    def insist(self, task: Task, workers: Sequence[Worker]) -> str:
        """The worker for a task that cannot wait any longer."""
        return self.DASK

    def may_steal(self, task: Task, thief: Worker) -> bool:
        """Whether Dask's work stealing may move a placed task to ``thief``."""
        return False

    def shares(self, piece_bytes: int | None, workers: Sequence[Worker]) -> dict[str, float] | None:
        """Each worker's weight among a shuffle's outputs; scattered data goes evenly to those named."""
        return None

    def table(self, homes: Sequence[str], workers: Sequence[Worker], demand: Demand) -> Table | None:
        """Where a built-in workload's buckets go in the next superstep. With None, ``choose`` is asked."""
        return None

"""The messages, topics and keys that probes send to the scheduler.

Records travel as plain tuples, and times are on the scheduler's clock.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dask_ballast.store.enums import Cause, TaskStatus

# Topics of Dask's event log. Unlike a stream operation of our own, a late event harms nothing.
ATTEMPT_TOPIC = "ballast-attempt"
EXIT_TOPIC = "ballast-exit"
# A task that is still running has a large overflow.
OVERFLOW_TOPIC = "ballast-overflow"
REPORT_TOPIC = "ballast-report"
EVENT_TOPIC = "ballast"
# Events as under ``EVENT_TOPIC``, but sent by a worker. The scheduler adds the worker's name.
WORKER_EVENT_TOPIC = "ballast-worker"

PLACEMENT_PLUGIN = "ballast-placement"
RECORDER_PLUGIN = "ballast-recorder"
PRELOAD_RECORDING_PLUGIN = "ballast-preload-recording"
METADATA_KEY = "ballast"
# In the scheduler's metadata: the largest limit that the cluster can start, and the least that a task waits for.
OFFER_KEY, DEMAND_KEY = "ballast-offer", "ballast-demand"
# In a heartbeat: the tasks that wait there for room, and the bytes sent and received.
HELD_METRIC, WIRE_METRIC = "ballast_held_tasks", "ballast_wire_bytes"
# In a guarded worker's heartbeat: the share of a core that its tasks use or wait for.
CPU_ACTIVITY_METRIC = "ballast_cpu_activity_percent"
# In a heartbeat: what the worker has overflowed to disk now.
OVERFLOW_METRIC = "ballast_overflow_bytes"
# In a heartbeat: the size of the results that lie on a GPU.
DEVICE_METRIC = "ballast_device_bytes"
# Stands for the address at which a worker reaches the scheduler, which the scheduler may not know.
SCHEDULER_PEER = "scheduler"
# Annotations on the tasks of built-in workloads.
PIN_ANNOTATION = "ballast_worker"
STEP_ANNOTATION = "ballast_step"
# Added as a task is sent to a worker: the hints for its guard, from ``ReadyTask.notes_for``.
NEED_ANNOTATION = "ballast_need"
# On a copy of a scan's fragment: the keys of all its copies.
COPIES_ANNOTATION = "ballast_copies"
# On a piece of a scan: those keys, the piece's bytes, whether to balance, and the speed of a transfer.
PIECE_ANNOTATION = "ballast_piece"
# How many names of layers and delayed calls keep their line. Past this the oldest lose it.
MAX_NAMES = 2_000_000


class Spot(NamedTuple):
    """A place in the code at which a task allocated memory or spent time."""

    # The layer that was running, which in a fused task is one of several, and the user's line inside it.
    part: str | None
    at: str | None
    rise_bytes: int
    time_share: float
    # Whether the place is certain, rather than a guess.
    sure: bool


class Attempt(NamedTuple):
    serial: int
    status: TaskStatus
    start: float
    stop: float
    input_bytes: int
    output_bytes: int | None
    peak_bytes: int | None
    peak_shared: bool
    peak_rss_bytes: int | None
    # The most that it held beyond its inputs.
    need_bytes: int | None
    transfer_seconds: float
    unmanaged_bytes: int
    cpu_seconds: float | None = None
    blocked_seconds: float | None = None
    # The most that its child processes held. It is part of the need.
    child_bytes: int = 0
    # Inputs that were fetched from other workers, and that no earlier task has counted.
    fetched_bytes: int = 0
    # The fields of each ``Spot``, largest rise first.
    spots: tuple[tuple[Any, ...], ...] = ()
    # The peak is the greatest of some samples, so the true one may be far above it.
    sampled: bool = False
    # Modules were imported while it ran.
    imported: bool = False
    # All that Arrow allocated in the process while it ran.
    arrow_bytes: int = 0
    # The most of its memory that was on disk, and the time that this cost at most.
    overflow_bytes: int = 0
    overflow_seconds: float = 0.0
    # Its output lies on a GPU.
    on_device: bool = False
    # Much of the need is a share of memory that could not be told from that of other tasks.
    need_estimated: bool = False


class Mark(NamedTuple):
    """A task that has started and not ended."""

    key: str
    start: float
    rss_bytes: int
    input_bytes: int
    # What the worker held besides this task's inputs and its own idle size.
    other_bytes: int
    # The largest block that it holds, and the places that may have asked for it, from ``frames.candidates``.
    block_bytes: int = 0
    block_at: str | None = None
    spot: Spot | None = None


@dataclass
class Departure:
    """A worker that left, as the scheduler and the worker's nanny saw it."""

    address: str
    worker: str
    memory_limit_bytes: int
    time: float | None = None
    cause: Cause = Cause.VANISHED
    exit_code: int | None = None
    rss_bytes: int | None = None
    # None if no nanny reported the running tasks.
    running: list[Mark] | None = None
    # The user's lines that its threads were executing when it died.
    last_lines: list[str] = field(default_factory=list)
    # The exception of a worker that reported ``worker-fail-hard``.
    error: str | None = None
    nanny: bool = False
    pid: int | None = None
    threads: int = 1
    # Keys of the tasks that the scheduler had given it, by their text.
    assigned: dict[str, Any] = field(default_factory=dict)
    # Results that it held or was fetching, and whether a shuffle may have been sending it more.
    held_bytes: int = 0
    shuffling: bool = False
    actors: list[str] = field(default_factory=list)
    largest_results: list[tuple[str, int]] = field(default_factory=list)
    lost_results: int = 0
    lost_bytes: int = 0
    lost_seconds: float = 0.0

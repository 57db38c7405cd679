"""The tables of a run, each declared as its row. Times are seconds from the run's start; unmeasured is None.

A new table is a row and a line in ``TABLES``. Older files read as if it were empty, and a new column as null.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache, partial
from typing import Any, NamedTuple, get_args, get_type_hints

from dask_ballast.store.enums import Cause, EventKind, TaskStatus

Row = NamedTuple
_SQL_TYPES = {bool: "BOOLEAN", int: "INTEGER", float: "REAL", str: "TEXT"}


class WorkerRow(NamedTuple):
    worker: str
    incarnation: int
    host: str
    threads: int
    memory_limit_bytes: int | None
    joined: float


class SampleRow(NamedTuple):
    time: float
    worker: str
    rss_bytes: int
    managed_bytes: int
    spilled_bytes: int | None = None
    cpu_percent: float | None = None
    sent_bytes: int | None = None
    received_bytes: int | None = None
    spill_written_bytes: int | None = None
    spill_seconds: float | None = None
    peak_rss_bytes: int | None = None
    overflow_bytes: int | None = None
    peak_overflow_bytes: int | None = None


class TaskRow(NamedTuple):
    key: str
    prefix: str
    worker: str
    intended_worker: str | None
    start: float
    stop: float
    status: TaskStatus
    input_bytes: int
    output_bytes: int | None = None
    peak_bytes: int | None = None
    peak_shared: bool = False
    peak_rss_bytes: int | None = None
    need_bytes: int | None = None
    transfer_seconds: float = 0.0
    step: int | None = None
    cpu_seconds: float | None = None
    blocked_seconds: float | None = None
    child_bytes: int | None = None
    fetched_bytes: int | None = None
    call: int | None = None
    # Places in the user's code are written FILE:LINE.
    made_at: str | None = None
    made_guessed: bool | None = None
    rose_at: str | None = None
    rose_guessed: bool | None = None
    imported: bool | None = None
    arrow_bytes: int | None = None
    overflow_bytes: int | None = None
    overflow_seconds: float | None = None
    need_estimated: bool | None = None
    user: str | None = None
    client: str | None = None
    span: str | None = None


class SpotRow(NamedTuple):
    key: str
    start: float
    made_at: str | None
    ran_at: str | None
    seconds: float
    rise_bytes: int


class CallRow(NamedTuple):
    call: int
    time: float
    at: str | None
    tasks: int


class SourceRow(NamedTuple):
    file: str
    line: int
    text: str


class SpillRow(NamedTuple):
    time: float
    worker: str
    key: str
    bytes: int


class SubmissionRow(NamedTuple):
    time: float
    graph: str  # JSON, as monitor/recording/submissions.py describes it


class TransferRow(NamedTuple):
    time: float
    source: str
    target: str
    bytes: int


class HostRow(NamedTuple):
    time: float
    host: str
    interface: str
    sent_bytes: int
    received_bytes: int


class EventRow(NamedTuple):
    time: float | None
    worker: str | None
    kind: EventKind | Cause
    task: str | None = None
    detail: str | None = None
    facts: str | None = None  # JSON


class StepRow(NamedTuple):
    step: int
    worker: str
    start: float
    stop: float
    compute_seconds: float
    transfer_seconds: float
    wait_seconds: float
    items: int
    work: int


# Each table's row, and the column by which a reader gets it sorted.
TABLES: dict[str, tuple[type[Row], str | None]] = {
    "workers": (WorkerRow, None),
    "samples": (SampleRow, "time"),
    "tasks": (TaskRow, "start"),
    "submissions": (SubmissionRow, None),
    "transfers": (TransferRow, "time"),
    "hosts": (HostRow, "time"),
    "events": (EventRow, "time"),
    "steps": (StepRow, "step"),
    "spots": (SpotRow, "start"),
    "calls": (CallRow, "call"),
    "spills": (SpillRow, "time"),
    "sources": (SourceRow, None),
}
# Tables whose columns depend on the workload. They are stored as Parquet, which keeps their types.
FRAMES = ("result", "queries", "phases", "supersteps")


@cache
def columns(table: str) -> dict[str, str]:
    """Each column's SQL type."""
    kinds = {name: (get_args(hint) or [hint])[0] for name, hint in get_type_hints(TABLES[table][0]).items()}
    return {name: _SQL_TYPES[str if issubclass(kind, str) else kind] for name, kind in kinds.items()}


def by_table(rows: Iterable[Row]) -> dict[str, list[Row]]:
    by_type = defaultdict(list)
    for row in rows:
        by_type[type(row)].append(row)
    names = {row_type: name for name, (row_type, _) in TABLES.items()}
    return {names[row_type]: batch for row_type, batch in by_type.items()}


def typed(tables: Mapping[str, Iterable[Iterable[Any]]]) -> list[Row]:
    """Rebuild the rows of ``by_table`` after Dask has sent them as plain tuples. ``_make`` would be slower."""
    return [row for name, batch in tables.items() for row in map(partial(tuple.__new__, TABLES[name][0]), batch)]

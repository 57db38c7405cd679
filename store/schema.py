"""The tables of a run. Times are seconds from the run's start; what was not measured is null."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

FORMAT_VERSION = 1
APPLICATION_ID = 0x424C5354  # "BLST"
SUFFIX = ".sqlite"
DEFAULT_STORE = "ballast-runs"
# The folder of a store that has the report and exports of each scheduled firing.
FIRINGS = "firings"
# Beside the runs: what the cluster was measured to cost, and a folder of predictions for each run.
CALIBRATION = "calibration.json"
PREDICTIONS = "predictions"


@dataclass(frozen=True)
class WorkerShape:
    memory_bytes: int  # 0 means no limit
    threads: int = 1
    group: str | None = None


Shape = tuple[WorkerShape, ...]
MAX_WORKERS = 1000
# An idle worker takes about 60 MB, and is paused at 80% of its limit.
MIN_MEMORY_BYTES = 100_000_000
Status = Literal["running", "ok", "wrong", "failed", "timeout", "interrupted"]
Row = tuple[object, ...]

# The events that count as a worker's death. A retirement is not one.
DEATHS = ("memory-kill", "crash", "vanished")
FIGURES = ("seconds", "peak_memory_bytes", "network_bytes", "spilled_bytes", "worker_deaths")
# Figures that only some workloads have.
WORKLOAD_FIGURES = (
    "queries_per_second",
    "latency_p50_seconds",
    "latency_p95_seconds",
    "latency_p99_seconds",
    "imbalance",
    "recall",
    "index_seconds",
    "hand_overs",
    "recovery_seconds",
    "recovery_bytes",
)

TABLES: dict[str, dict[str, str]] = {
    "workers": {
        "worker": "TEXT",
        "incarnation": "INTEGER",
        "host": "TEXT",
        "threads": "INTEGER",
        "memory_limit_bytes": "INTEGER",
        "joined": "REAL",
    },
    "samples": {
        "time": "REAL",
        "worker": "TEXT",
        "rss_bytes": "INTEGER",
        "managed_bytes": "INTEGER",
        "spilled_bytes": "INTEGER",
        "cpu_percent": "REAL",
        "sent_bytes": "INTEGER",
        "received_bytes": "INTEGER",
        "spill_written_bytes": "INTEGER",
        "spill_seconds": "REAL",
        "peak_rss_bytes": "INTEGER",
    },
    "tasks": {
        "key": "TEXT",
        "prefix": "TEXT",
        "worker": "TEXT",
        "intended_worker": "TEXT",
        "start": "REAL",
        "stop": "REAL",
        "status": "TEXT",
        "input_bytes": "INTEGER",
        "output_bytes": "INTEGER",
        "peak_bytes": "INTEGER",
        "peak_shared": "BOOLEAN",
        "peak_rss_bytes": "INTEGER",
        "need_bytes": "INTEGER",
        "transfer_seconds": "REAL",
        "step": "INTEGER",
        "cpu_seconds": "REAL",
        "blocked_seconds": "REAL",
    },
    "submissions": {"time": "REAL", "graph": "TEXT"},
    "transfers": {"time": "REAL", "source": "TEXT", "target": "TEXT", "bytes": "INTEGER"},
    "hosts": {
        "time": "REAL",
        "host": "TEXT",
        "interface": "TEXT",
        "sent_bytes": "INTEGER",
        "received_bytes": "INTEGER",
    },
    "events": {
        "time": "REAL",
        "worker": "TEXT",
        "kind": "TEXT",
        "task": "TEXT",
        "detail": "TEXT",
        "facts": "TEXT",
    },
    "steps": {
        "step": "INTEGER",
        "worker": "TEXT",
        "start": "REAL",
        "stop": "REAL",
        "compute_seconds": "REAL",
        "transfer_seconds": "REAL",
        "wait_seconds": "REAL",
        "items": "INTEGER",
        "work": "INTEGER",
    },
}


def create_statements() -> list[str]:
    statements = [
        f"PRAGMA application_id = {APPLICATION_ID}",
        f"PRAGMA user_version = {FORMAT_VERSION}",
        "CREATE TABLE meta (key TEXT PRIMARY KEY, json TEXT)",
        # Tables whose columns depend on the workload, such as the result. Parquet keeps their types.
        "CREATE TABLE frames (name TEXT, parquet BLOB)",
    ]
    for table, columns in TABLES.items():
        listed = ", ".join(f'"{name}" {kind}' for name, kind in columns.items())
        statements.append(f"CREATE TABLE {table} ({listed})")
    return statements

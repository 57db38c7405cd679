"""The file and folder names in a store, cluster shapes, and the info and figures of a run. Tables are in tables.py."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypedDict

from dask_ballast.store.enums import RunStatus

FORMAT_VERSION = 1
APPLICATION_ID = 0x424C5354  # "BLST"
SUFFIX = ".sqlite"
DEFAULT_STORE = "ballast-runs"
# The folder of a store that has the report and exports of each scheduled firing.
FIRINGS = "firings"
# The file of the cluster's measured costs, and the folder of each run's predictions.
CALIBRATION = "calibration.json"
PREDICTIONS = "predictions"
# The folder for usage that is not in any run: that of pruned runs, and idle time between the preload's runs.
USAGE = "usage"


@dataclass(frozen=True)
class WorkerShape:
    memory_bytes: int  # 0 means no limit
    threads: int = 1
    group: str | None = None


Shape = tuple[WorkerShape, ...]
MAX_WORKERS = 1000
# An idle worker takes about 60 MB, and is paused at 80% of its limit.
MIN_MEMORY_BYTES = 100_000_000

FIGURES = ("seconds", "peak_memory_bytes", "network_bytes", "spilled_bytes", "worker_deaths")
# Figures that only some runs have, by their release or their workload.
OTHER_FIGURES = (
    "peak_worker_bytes",
    "overflow_bytes",
    "task_count",
    "failed_task_count",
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


class RunInfo(TypedDict, total=False):
    """The metadata of a run. The writer adds the start time, versions, machine and process."""

    experiment: str | None
    strategy: str
    settings: dict[str, Any]
    # By worker: the shares of its limit at which it spills, pauses and is killed, or False.
    thresholds: dict[str, tuple[float, float, float]]
    # How source code is stored: "masked", "verbatim" or "none". Runs of release 0.1.0 lack this key.
    source: str
    # The run's time zero on the scheduler's clock, and for how long its workers were recorded.
    origin: float
    recorded_seconds: float
    # The preload has recorded the same work into the same store.
    also_in_site_run: bool
    # Only in runs of an experiment.
    variant: dict[str, Any]
    repeat: int
    inputs: list[str]
    read: list[str]
    fingerprint: str
    loading: bool
    series: str
    number: int
    planned: int
    # Known at the end.
    status: RunStatus
    error: str | None
    figures: dict[str, float | None]
    cut_short: bool
    waits: list[tuple[str, str, float]]
    wait_spans: list[tuple[str, str, float, float]]
    overview: bool

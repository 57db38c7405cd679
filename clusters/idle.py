"""Logs what a cluster's workers reserved between the preload's runs, for ``ballast usage``.

The log is a JSON Lines file that grows by about a line a minute.
"""

from __future__ import annotations

import json
import logging
import time
from pathlib import Path

from distributed import Scheduler

from dask_ballast.store.schema import USAGE
from dask_ballast.store.writer import new_id

logger = logging.getLogger(__name__)


class IdleLog:
    def __init__(self, scheduler: Scheduler, store: Path, experiment: str | None) -> None:
        self._scheduler, self._experiment = scheduler, experiment
        self._path = store / USAGE / f"idle-{new_id()}.jsonl"
        # Each period's start time, total threads, total memory limit and memory in use.
        self._periods: list[tuple[float, int, int, int]] = []
        self._flushed_until = time.time()
        self.sample()

    def sample(self) -> None:
        """Sample the cluster's size. Called periodically, and whenever a worker joins or leaves."""
        workers = self._scheduler.workers.values()
        sizes = [(worker.nthreads, worker.memory_limit or 0, worker.metrics.get("memory", 0)) for worker in workers]
        threads, limit, used = map(sum, zip((0, 0, 0), *sizes, strict=True))
        self._periods.append((time.time(), threads, limit, used))

    def flush(self, until: float, idle: bool) -> None:
        """Account for the time up to ``until``: log it if ``idle``, or skip it because a stored run covers it."""
        lines, ends = [], [period[0] for period in self._periods[1:]] + [until]
        for (start, threads, limit, used), stop in zip(self._periods, ends, strict=True):
            start, stop = max(start, self._flushed_until), min(stop, until)
            if idle and threads and start < stop:
                lines.append(json.dumps([self._experiment, start, stop, threads, limit, used]) + "\n")
        self._flushed_until = max(self._flushed_until, until)
        while len(self._periods) > 1 and self._periods[1][0] <= self._flushed_until:
            del self._periods[0]
        try:
            if lines:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with self._path.open("a", encoding="utf-8") as file:
                    file.writelines(lines)
        except OSError as error:
            logger.warning("Ballast cannot record the cluster's idle time: %s", error)

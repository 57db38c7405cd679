"""Keeps what a site's workers reserved while no run was recorded, in a line of text a minute."""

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
        # From each moment on: the cluster's threads, the sum of its limits, and its memory in use.
        self._spells: list[tuple[float, int, int, int]] = []
        self._settled = time.time()
        self.note()

    def note(self) -> None:
        """Whenever a worker has come or gone, and now and then."""
        workers = self._scheduler.workers.values()
        sizes = [(each.nthreads, each.memory_limit or 0, each.metrics.get("memory", 0)) for each in workers]
        threads, limit, used = map(sum, zip((0, 0, 0), *sizes, strict=True))
        self._spells.append((time.time(), threads, limit, used))

    def settle(self, until: float, idle: bool) -> None:
        """The time since the last call was idle, or else a stored run has it."""
        lines, ends = [], [spell[0] for spell in self._spells[1:]] + [until]
        for (start, threads, limit, used), stop in zip(self._spells, ends, strict=True):
            start, stop = max(start, self._settled), min(stop, until)
            if idle and threads and start < stop:
                lines.append(json.dumps([self._experiment, start, stop, threads, limit, used]) + "\n")
        self._settled = max(self._settled, until)
        while len(self._spells) > 1 and self._spells[1][0] <= self._settled:
            del self._spells[0]
        try:
            if lines:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with self._path.open("a", encoding="utf-8") as file:
                    file.writelines(lines)
        except OSError as error:
            logger.warning("Ballast cannot record the cluster's idle time: %s", error)

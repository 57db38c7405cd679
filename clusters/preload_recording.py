"""Recording from the scheduler's own process: a run lasts from the first client's coming until the last has gone."""

from __future__ import annotations

import asyncio
import logging
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from distributed import Scheduler, SchedulerPlugin
from tornado.ioloop import PeriodicCallback

from dask_ballast.clusters.idle import IdleLog
from dask_ballast.monitor.messages import PRELOAD_RECORDING_PLUGIN
from dask_ballast.monitor.patches import Patches

if TYPE_CHECKING:
    from dask_ballast.clusters.recording import OnScheduler

logger = logging.getLogger(__name__)
_POLL_SECONDS, _TICK_SECONDS = 0.5, 60


@dataclass
class _Run:
    recording: OnScheduler
    path: Path
    closer: ExitStack


class PreloadRecording(SchedulerPlugin):
    name = PRELOAD_RECORDING_PLUGIN

    def __init__(self, scheduler: Scheduler, store: Path, experiment: str | None, run_seconds: float) -> None:
        self._scheduler, self.store, self._run_seconds = scheduler, store.absolute(), run_seconds
        self._experiment = None if experiment is None else str(experiment)
        self._patches, self._changing = Patches(), asyncio.Lock()
        self._clients, self._closing = 0, False
        self._run: _Run | None = None
        self._idle = IdleLog(scheduler, self.store, self._experiment)
        self._timer = PeriodicCallback(self._tick, 1000 * min(_TICK_SECONDS, run_seconds / 4))

    def open(self) -> None:
        scheduler = self._scheduler
        scheduler.add_plugin(self, name=self.name)
        self._register = scheduler.handlers["register-client"]
        self._patches.handler(scheduler.handlers, "register-client", self._connect)
        self._timer.start()

    async def remove(self) -> None:
        self._closing = True
        self._timer.stop()
        self._scheduler.plugins.pop(self.name, None)
        self._patches.undo()
        if self._run:
            self._run.recording.cut_off = self._is_busy()
        await self._settle()

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        self._idle.note()

    def remove_worker(self, scheduler: Scheduler, worker: str, **kwargs: Any) -> None:
        self._idle.note()

    def _is_busy(self) -> bool:
        return bool(self._scheduler.queued) or any(worker.processing for worker in self._scheduler.workers.values())

    async def _connect(self, comm: Any, client: str, versions: dict[str, Any]) -> None:
        # A client inside a task stays for its worker's life.
        if client.startswith("Client-worker-"):
            await self._register(comm, client, versions)
            return
        self._clients += 1
        try:
            await self._settle()  # before the client is answered, so that its first task is recorded
            await self._register(comm, client, versions)
        finally:
            self._clients -= 1
            self._scheduler.loop.add_callback(self._settle_once_still)

    async def _settle_once_still(self) -> None:
        # Tasks that were fired and forgotten outlive their client.
        while not self._clients and self._is_busy():
            await asyncio.sleep(_POLL_SECONDS)
        await self._settle()

    async def _tick(self) -> None:
        self._idle.note()
        if self._clients or not self._is_busy():
            await self._settle()

    def _is_due(self, run: _Run) -> bool:
        """A run is best cut between jobs, so a busy cluster is given twice as long."""
        return time.time() - run.recording.origin > self._run_seconds * (1 + self._is_busy())

    async def _settle(self) -> None:
        async with self._changing:
            wanted, last = self._clients > 0 and not self._closing, self._run
            try:
                if wanted and (not last or self._is_due(last)):
                    # It takes over from the last at one instant, so that nothing is missed or recorded twice.
                    self._run = await asyncio.to_thread(self._begin, last)
                elif not wanted:
                    self._run = None
                if last and last is not self._run:
                    await asyncio.to_thread(last.closer.close)
                    if not last.recording.has_tasks:
                        last.path.unlink()
                    self._idle.settle(
                        last.recording.origin + last.recording.recorded_seconds, not last.recording.has_tasks
                    )
            except Exception as error:
                logger.warning("Ballast does not record this work: %s", error)
            self._idle.settle(self._run.recording.origin if self._run else time.time(), idle=True)

    def _begin(self, last: _Run | None) -> _Run:
        # Here, because a scheduler that does not record must not load pandas.
        from dask_ballast.clusters.recording import OnScheduler, stored

        recording, closer = OnScheduler(self._scheduler, last.recording if last else None), ExitStack()
        run = closer.enter_context(stored(recording, self.store, self._experiment, {"site": True}))
        return _Run(recording, run.path, closer)

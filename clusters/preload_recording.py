"""Records runs from inside the scheduler's process, for the preload.

A run starts when the first client connects and ends after the last has left. Longer activity is split into runs of
about ``ballast.run-length``.
"""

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
        self._patches, self._run_lock = Patches(), asyncio.Lock()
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
        await self._update_run()

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        self._idle.sample()

    def remove_worker(self, scheduler: Scheduler, worker: str, **kwargs: Any) -> None:
        self._idle.sample()

    def _is_busy(self) -> bool:
        return bool(self._scheduler.queued) or any(worker.processing for worker in self._scheduler.workers.values())

    async def _connect(self, comm: Any, client: str, versions: dict[str, Any]) -> None:
        # A task's client lives as long as its worker, so it must not keep a run open.
        if client.startswith("Client-worker-"):
            await self._register(comm, client, versions)
            return
        self._clients += 1
        try:
            await self._update_run()  # before the client is answered, so that its first task is recorded
            await self._register(comm, client, versions)
        finally:
            self._clients -= 1
            self._scheduler.loop.add_callback(self._update_run_when_idle)

    async def _update_run_when_idle(self) -> None:
        # fire_and_forget tasks outlive their client.
        while not self._clients and self._is_busy():
            await asyncio.sleep(_POLL_SECONDS)
        await self._update_run()

    async def _tick(self) -> None:
        self._idle.sample()
        if self._clients or not self._is_busy():
            await self._update_run()

    def _is_due(self, run: _Run) -> bool:
        """Whether to start the next run. A busy cluster gets twice as long, to split between jobs if possible."""
        return time.time() - run.recording.origin > self._run_seconds * (1 + self._is_busy())

    async def _update_run(self) -> None:
        """Start, rotate or end the current run, according to the connected clients and the run's age."""
        async with self._run_lock:
            wanted, last = self._clients > 0 and not self._closing, self._run
            try:
                if wanted and (not last or self._is_due(last)):
                    # The new run takes over from the last atomically, so that nothing is missed or recorded twice.
                    self._run = await asyncio.to_thread(self._begin, last)
                elif not wanted:
                    self._run = None
                if last and last is not self._run:
                    await asyncio.to_thread(last.closer.close)
                    if not last.recording.has_tasks:
                        last.path.unlink()
                    self._idle.flush(
                        last.recording.origin + last.recording.recorded_seconds, not last.recording.has_tasks
                    )
            except Exception as error:
                logger.warning("Ballast does not record this work: %s", error)
            self._idle.flush(self._run.recording.origin if self._run else time.time(), idle=True)

    def _begin(self, last: _Run | None) -> _Run:
        # Imported here, because a scheduler that does not record must not load pandas.
        from dask_ballast.clusters.recording import OnScheduler, stored

        recording, closer = OnScheduler(self._scheduler, last.recording if last else None), ExitStack()
        run = closer.enter_context(stored(recording, self.store, self._experiment, {"site": True}))
        return _Run(recording, run.path, closer)

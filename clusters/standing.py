"""Recording from the scheduler's own process: a run lasts from the first client's coming until the last has gone."""

from __future__ import annotations

import asyncio
import itertools
import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from distributed import Scheduler, SchedulerPlugin

from dask_ballast.monitor.messages import STANDING_PLUGIN
from dask_ballast.monitor.patches import Patches

logger = logging.getLogger(__name__)
_LOOK_SECONDS = 0.5


class StandingRecording(SchedulerPlugin):
    name = STANDING_PLUGIN

    def __init__(self, scheduler: Scheduler, store: Path, experiment: str | None) -> None:
        self._scheduler, self._store = scheduler, store.absolute()
        self._experiment = None if experiment is None else str(experiment)
        self._patches, self._changing = Patches(), asyncio.Lock()
        self._clients = 0
        self._recording: ExitStack | None = None
        self._worked, self._given_way, self._turns = False, 0, itertools.count(1)

    def open(self) -> None:
        scheduler = self._scheduler
        scheduler.add_plugin(self, name=self.name)
        self._register = scheduler.handlers["register-client"]
        self._patches.handler(scheduler.handlers, "register-client", self._connect)

    async def remove(self) -> None:
        self._scheduler.plugins.pop(self.name, None)
        self._patches.undo()
        await self.give_way()

    async def give_way(self) -> int:
        """To a client's own ``record()``, since a cluster takes one recording at a time."""
        self._given_way = turn = next(self._turns)
        await self._settle()
        return turn

    async def resume(self, turn: int) -> None:
        # The client may be recording again already.
        if self.name in self._scheduler.plugins and self._given_way == turn:
            self._given_way = 0
            await self._settle()

    def update_graph(self, scheduler: Scheduler, **kwargs: Any) -> None:
        self._worked = True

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
            self._scheduler.loop.add_callback(self._after_client)

    async def _after_client(self) -> None:
        # Tasks that were fired and forgotten outlive their client.
        while not self._clients and any(worker.processing for worker in self._scheduler.workers.values()):
            await asyncio.sleep(_LOOK_SECONDS)
        await self._settle()

    async def _settle(self) -> None:
        async with self._changing:
            wanted = self._clients > 0 and not self._given_way
            try:
                if wanted and not self._recording:
                    self._worked = False
                    self._recording = await asyncio.to_thread(self._begin)
                elif self._recording and not wanted:
                    recording, self._recording = self._recording, None
                    await asyncio.to_thread(recording.close)
            except Exception as error:
                logger.warning("Ballast does not record this work: %s", error)

    def _begin(self) -> ExitStack:
        # Here, because a scheduler that does not record must not load pandas.
        from dask_ballast.clusters.recording import OnScheduler, stored

        stack = ExitStack()
        stack.callback(lambda: None if self._worked else run.path.unlink())
        run = stack.enter_context(stored(OnScheduler(self._scheduler), self._store, self._experiment, {}))
        return stack

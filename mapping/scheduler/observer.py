"""Keeps the running figures of a scheduler that has the preload, whatever is placing or recording there."""

from __future__ import annotations

from contextlib import ExitStack, suppress
from typing import Any

from distributed import Scheduler, SchedulerPlugin

from dask_ballast.mapping.core.status import Status, WorkerStatus
from dask_ballast.mapping.scheduler.workers import held_tasks, in_memory_bytes, unmanaged_bytes
from dask_ballast.mapping.strategies.strategy import Reason
from dask_ballast.monitor.messages import PLACEMENT_PLUGIN, WIRE_METRIC, WORKER_EVENT_TOPIC, Departure
from dask_ballast.monitor.watch import Listener, Watch, install
from dask_ballast.monitor.wire import WireTotals
from dask_ballast.store.enums import DEATHS, EventKind


class Observer(SchedulerPlugin, Listener):
    name = "ballast-observer"

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._deaths = dict.fromkeys(DEATHS, 0)
        self._refusals = 0
        self._closers = ExitStack()

    async def open(self) -> None:
        scheduler = self._scheduler
        scheduler.add_plugin(self, name=self.name)
        self._closers.callback((await Watch.join(scheduler, self)).leave, self)
        await install(scheduler, WireTotals())
        with suppress(ImportError):  # as for Dask's own metrics, prometheus_client is the user's choice
            from dask_ballast.mapping.scheduler.metrics import published

            self._closers.enter_context(published(self.status))

    async def remove(self) -> None:
        self._scheduler.plugins.pop(self.name, None)
        self._closers.close()

    def left(self, departure: Departure) -> None:
        if departure.cause in self._deaths:
            self._deaths[departure.cause] += 1

    def log_event(self, topic: str, msg: Any) -> None:
        self._refusals += topic == WORKER_EVENT_TOPIC and msg["body"]["kind"] == EventKind.REFUSED

    def status(self) -> Status:
        placement: Any = self._scheduler.plugins.get(PLACEMENT_PLUGIN)
        adapter = placement and placement._adapter
        states = sorted(self._scheduler.workers.values(), key=lambda state: (len(str(state.name)), str(state.name)))
        waiting, workers = dict.fromkeys(Reason, 0), []
        for _, count, reason in adapter.core.waiting.summary() if adapter else ():
            waiting[reason] += count
        waiting[Reason.ROOM] += sum(map(held_tasks, states))
        for state in states:
            account = adapter and adapter.accounts.get(str(state.name))
            promised = account.promised_bytes if account else 0
            sizes = (state.memory_limit or 0, in_memory_bytes(state), unmanaged_bytes(state), promised)
            workers.append(WorkerStatus(str(state.name), *sizes, *state.metrics.get(WIRE_METRIC, (0, 0))))
        return Status(placement.strategy.name if adapter else "dask", workers, waiting, self._deaths, self._refusals)

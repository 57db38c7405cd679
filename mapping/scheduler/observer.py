"""The preload's scheduler plugin, which keeps the totals for ``/metrics`` and for the page in Dask's dashboard."""

from __future__ import annotations

from contextlib import ExitStack, suppress
from typing import Any

from distributed import Scheduler, SchedulerPlugin
from distributed.scheduler import WorkerState

from dask_ballast.mapping.core.status import Status, UserTotals, WorkerStatus
from dask_ballast.mapping.scheduler.workers import held_tasks, in_memory_bytes, unmanaged_bytes
from dask_ballast.mapping.strategies.strategy import Reason
from dask_ballast.monitor.messages import OVERFLOW_METRIC, PLACEMENT_PLUGIN, WIRE_METRIC, Attempt, Departure
from dask_ballast.monitor.network.wire import WireTotals
from dask_ballast.monitor.recording.watch import Listener, Watch, install
from dask_ballast.store.enums import DEATHS

# Each user is a permanent series in Prometheus, so their number is bounded.
_MOST_USERS = 1000


class Observer(SchedulerPlugin, Listener):
    name = "ballast-observer"

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._deaths = dict.fromkeys(DEATHS, 0)
        self._overflows, self._overflow_seconds = 0, 0.0
        self._users: dict[str, UserTotals] = {}
        self._watch: Watch | None = None
        self._closers = ExitStack()

    async def open(self) -> None:
        scheduler = self._scheduler
        scheduler.add_plugin(self, name=self.name)
        self._watch = await Watch.join(scheduler, self)
        self._closers.callback(self._watch.leave, self)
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

    def attempted(self, worker: WorkerState, key: Any, attempt: Attempt) -> None:
        self._overflows += attempt.overflow_bytes > 0
        self._overflow_seconds += attempt.overflow_seconds
        user = (self._watch and self._watch.owners.of(key).user) or "(unknown)"
        if user not in self._users:
            user = user if len(self._users) < _MOST_USERS else "(others)"
            self._users.setdefault(user, UserTotals())
        totals, seconds = self._users[user], attempt.stop - attempt.start
        totals.tasks += 1
        totals.reserved_core_seconds += seconds
        totals.used_core_seconds += attempt.cpu_seconds or 0
        totals.used_byte_seconds += seconds * (attempt.input_bytes + (attempt.need_bytes or 0))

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
            wire, overflow = state.metrics.get(WIRE_METRIC, (0, 0)), state.metrics.get(OVERFLOW_METRIC, 0)
            workers.append(WorkerStatus(str(state.name), *sizes, wire[0], wire[1], overflow))
        strategy = placement.strategy.name if adapter else "dask"
        return Status(strategy, workers, waiting, self._deaths, self._overflows, self._overflow_seconds, self._users)

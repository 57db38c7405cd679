"""The scheduler's workers, as the records that strategies read."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from time import monotonic

from distributed import Scheduler
from distributed.core import Status
from distributed.scheduler import WorkerState
from distributed.system import MEMORY_LIMIT

from dask_ballast.mapping.core.promises import TRIAL_SECONDS, Account
from dask_ballast.mapping.strategies.lookup import by_name
from dask_ballast.mapping.strategies.strategy import Worker

# How long a worker that died is expected back under its name.
RESTART_SECONDS = 20.0


class Workers:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self.accounts: dict[str, Account] = {}
        self.states: dict[str, WorkerState] = {}
        self.running: Sequence[Worker] = []
        self.expected: Sequence[Worker] = []
        self.largest_limit_bytes = 0
        self._live: list[tuple[WorkerState, Worker, int]] = []
        self._restarting: dict[str, tuple[Worker, float]] = {}
        self._read_at: dict[WorkerState, float] = {}
        self._known = (-1, -1)

    def current(self) -> Sequence[Worker]:
        """The running workers, sorted by name. Called for every decision, so it reads little."""
        scheduler = self._scheduler
        if self._known != (len(scheduler.workers), len(scheduler.running)):
            self.rebuild()
        for state, worker, slots in self._live:
            worker.held_bytes = state.nbytes
            worker.assigned = assigned = len(state.processing) - len(state.long_running)
            worker.free_slots = slots - assigned
        return self.running

    def changed(self) -> None:
        self._known = (-1, -1)

    def rebuild(self) -> None:
        scheduler = self._scheduler
        self._known = (len(scheduler.workers), len(scheduler.running))
        before = {state: self.accounts[name] for name, state in self.states.items()}
        self.states = dict(sorted((str(state.name), state) for state in scheduler.workers.values()))
        self.accounts = {name: before.get(state) or _open(state) for name, state in self.states.items()}
        self._read_at = {state: self._read_at.get(state, 0.0) for state in self.states.values()}
        now = monotonic()
        self._restarting = {
            name: entry for name, entry in self._restarting.items() if name not in self.states and entry[1] > now
        }
        # With queuing switched off, strategies that wait for a slot still need a number of them.
        saturation = scheduler.WORKER_SATURATION if math.isfinite(scheduler.WORKER_SATURATION) else 1.1
        self._live = [
            (state, self.accounts[name].worker, max(1, math.ceil(saturation * state.nthreads)))
            for name, state in self.states.items()
            if state in scheduler.running
        ]
        self.running = [worker for _, worker, _ in self._live]
        staying = self.among(state for state in self.states.values() if state.status != Status.closing_gracefully)
        self.expected = sorted(staying + [worker for worker, _ in self._restarting.values()], key=by_name)
        self.largest_limit_bytes = max((worker.memory_limit_bytes for worker in self.expected), default=0)

    def has_free_slot(self) -> bool:
        return bool(self._scheduler.idle_task_count)

    def is_idle(self) -> bool:
        running = self._scheduler.running
        return not any(len(state.processing) > len(state.long_running) for state in running) and bool(self.current())

    def among(self, states: Iterable[WorkerState]) -> list[Worker]:
        return sorted((self.accounts[str(state.name)].worker for state in states), key=by_name)

    def died(self, state: WorkerState) -> None:
        if state.nanny:
            self._restarting[str(state.name)] = (_open(state).worker, monotonic() + RESTART_SECONDS)
        self.changed()

    def measured(self, state: WorkerState, unmanaged_bytes: int, tasks_running: bool) -> None:
        if account := self.accounts.get(str(state.name)):
            account.observe_unmanaged(unmanaged_bytes, tasks_running)
            self._read_at[state] = monotonic()

    def read_heartbeats(self) -> None:
        if self._restarting:
            self.changed()
        self.current()
        now = monotonic()
        for name, state in self.states.items():
            worker = (account := self.accounts[name]).worker
            worker.metrics = state.metrics
            worker.cpu_percent = state.metrics.get("cpu", 0.0)
            worker.spilled_bytes = min(state.nbytes, state.metrics["spilled_bytes"]["memory"])
            worker.busy_seconds = state.occupancy
            # A heartbeat may still show the peak of a task that has ended since.
            if now - self._read_at[state] > TRIAL_SECONDS:
                account.observe_unmanaged(_unmanaged_bytes(state), bool(state.processing))


def _unmanaged_bytes(state: WorkerState) -> int:
    metrics = state.metrics
    in_memory = metrics.get("managed_bytes", 0) - metrics.get("spilled_bytes", {}).get("memory", 0)
    return int(max(0, metrics.get("memory", 0) - in_memory))


def _open(state: WorkerState) -> Account:
    # Dask does not tell the scheduler a host's memory, so the scheduler's own stands in for it.
    worker = Worker(str(state.name), state.memory_limit or MEMORY_LIMIT, state.nthreads, metrics=state.metrics)
    account = Account(worker)
    worker.unmanaged_bytes = _unmanaged_bytes(state)
    return account

"""Keeps the ``Worker`` records that strategies read in step with the scheduler's ``WorkerState`` objects."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from time import monotonic

import dask.config
from dask.utils import parse_timedelta
from distributed import Scheduler
from distributed.core import Status
from distributed.scheduler import TaskState, WorkerState

from dask_ballast.mapping.core.held_up import is_overdue
from dask_ballast.mapping.core.promises import TRIAL_SECONDS, Account
from dask_ballast.mapping.strategies.lookup import by_name
from dask_ballast.mapping.strategies.strategy import Worker
from dask_ballast.monitor.memory.cgroups import host_memory_bytes
from dask_ballast.monitor.messages import CPU_ACTIVITY_METRIC, DEVICE_METRIC, HELD_METRIC, OFFER_KEY
from dask_ballast.monitor.versions import call_on_workers

# How long a worker that died is expected back under its name.
RESTART_SECONDS = 20.0


class Workers:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self.accounts: dict[str, Account] = {}
        self.states: dict[str, WorkerState] = {}
        self.running: Sequence[Worker] = []
        self.expected: Sequence[Worker] = []
        self.largest_limit_bytes = self.coming_limit_bytes = self.offered_limit_bytes = 0
        self.worker_wait_seconds = float(parse_timedelta(dask.config.get("ballast.worker-wait")))
        self.any_held_up = False
        # When a worker with each memory limit was last seen running.
        self._seen_at: dict[int, float] = {}
        self._live: list[tuple[WorkerState, Worker, int]] = []
        self._restarting: dict[str, tuple[Worker, float]] = {}
        self._read_at: dict[WorkerState, float] = {}
        self._worker_counts = (-1, -1)
        # The serial number of an adaptive cluster's last offer of a worker size, and when the offer expires.
        self._offer = (-1, 0.0)

    def current(self) -> Sequence[Worker]:
        """The running workers, sorted by name. Called for every decision, so it reads little."""
        scheduler = self._scheduler
        if self._worker_counts != (len(scheduler.workers), len(scheduler.running)):
            self.rebuild()
        for state, worker, slots in self._live:
            worker.held_bytes = state.nbytes
            if DEVICE_METRIC in state.metrics:
                worker.held_bytes -= min(state.nbytes, state.metrics[DEVICE_METRIC])
            worker.assigned = assigned = len(state.processing) - len(state.long_running)
            worker.free_slots = slots - assigned
        return self.running

    def changed(self) -> None:
        self._worker_counts = (-1, -1)

    def rebuild(self) -> None:
        scheduler = self._scheduler
        self._worker_counts = (len(scheduler.workers), len(scheduler.running))
        before = {state: self.accounts[name] for name, state in self.states.items()}
        self.states = dict(sorted((str(state.name), state) for state in scheduler.workers.values()))
        self.accounts = {name: before.get(state) or _new_account(state) for name, state in self.states.items()}
        for name, (old, _) in self._restarting.items():
            if (state := self.states.get(name)) and state not in before:  # until its guard reports
                self.accounts[name].worker.thresholds = old.thresholds
        self._read_at = {state: self._read_at.get(state, 0.0) for state in self.states.values()}
        now = monotonic()
        staying = {name: state for name, state in self.states.items() if state.status != Status.closing_gracefully}
        self._restarting = {
            name: (worker, deadline)
            for name, (worker, deadline) in self._restarting.items()
            if name not in staying and deadline > now
        }
        # With queuing switched off, strategies that wait for a slot still need a number of them.
        saturation = scheduler.WORKER_SATURATION if math.isfinite(scheduler.WORKER_SATURATION) else 1.1
        self._live = [
            (state, self.accounts[name].worker, max(1, math.ceil(saturation * state.nthreads)))
            for name, state in self.states.items()
            if state in scheduler.running
        ]
        self.running = [worker for _, worker, _ in self._live]
        self.expected = sorted(
            self.among(staying.values()) + [worker for worker, _ in self._restarting.values()], key=by_name
        )
        self.largest_limit_bytes = max((worker.memory_limit_bytes for worker in self.expected), default=0)

    def has_free_slot(self) -> bool:
        return bool(self._scheduler.idle_task_count)

    def is_idle(self) -> bool:
        running = self._scheduler.running
        return not any(len(state.processing) > len(state.long_running) for state in running) and bool(self.current())

    def among(self, states: Iterable[WorkerState]) -> list[Worker]:
        return sorted((self.accounts[str(state.name)].worker for state in states), key=by_name)

    async def ask_host_memory(self, state: WorkerState) -> None:
        """Use the host's memory as the limit of a worker that has none."""
        answer = (await call_on_workers(self._scheduler, host_memory_bytes, workers=[state.address])).get(state.address)
        self.current()
        if isinstance(answer, int) and self.states.get(name := str(state.name)) is state:
            self.accounts[name].worker.memory_limit_bytes = answer
            self.changed()

    def restarts(self, state: WorkerState) -> None:
        if state.nanny and (account := self.accounts.get(name := str(state.name))):
            old = account.worker
            fresh = Worker(name, old.memory_limit_bytes, old.threads, thresholds=old.thresholds)
            self._restarting[name] = (fresh, monotonic() + RESTART_SECONDS)
        self.changed()

    def measured(self, state: WorkerState, unmanaged_bytes: int, tasks_running: bool) -> None:
        if account := self.accounts.get(str(state.name)):
            account.observe_unmanaged(unmanaged_bytes, tasks_running)
            self._read_at[state] = monotonic()

    def read_offer(self) -> None:
        offered, serial, seconds = self._scheduler.task_metadata.get(OFFER_KEY, (0, -1, 0.0))
        self._offer = self._offer if serial == self._offer[0] else (serial, monotonic() + seconds)
        self.offered_limit_bytes = offered if monotonic() < self._offer[1] else 0
        self.coming_limit_bytes = max([self.offered_limit_bytes, *self._seen_at])

    def read_heartbeats(self) -> None:
        if self._restarting:
            self.changed()
        self.current()
        now, self.any_held_up = monotonic(), False
        self._seen_at |= {worker.memory_limit_bytes: now for worker in self.running}
        self._seen_at = {limit: at for limit, at in self._seen_at.items() if now - at <= self.worker_wait_seconds}
        self.read_offer()
        for name, state in self.states.items():
            worker = (account := self.accounts[name]).worker
            worker.metrics = state.metrics
            worker.cpu_percent = state.metrics.get("cpu", 0.0)
            worker.spilled_bytes = min(state.nbytes, state.metrics["spilled_bytes"]["memory"])
            worker.busy_seconds = state.occupancy
            worker.held_up = bool(overdue(state))
            self.any_held_up |= worker.held_up
            # A heartbeat may still show the peak of a task that has ended since.
            if now - self._read_at[state] > TRIAL_SECONDS:
                account.observe_unmanaged(unmanaged_bytes(state), bool(state.processing))


def overdue(state: WorkerState) -> list[TaskState]:
    """The tasks that occupy a thread of the worker, and seem to be blocked."""
    cpu = state.metrics.get(CPU_ACTIVITY_METRIC, state.metrics.get("cpu", 0.0))
    return [
        task
        for task, seconds in state.executing.items()
        if is_overdue(seconds, task.prefix.duration_average, cpu)
        and task.processing_on is state
        and task not in state.long_running
    ]


def held_tasks(state: WorkerState) -> int:
    """The number of tasks that the worker's guard is keeping from starting."""
    return min(int(state.metrics.get(HELD_METRIC, 0)), len(state.processing))


def in_memory_bytes(state: WorkerState) -> int:
    metrics = state.metrics
    elsewhere = metrics.get("spilled_bytes", {}).get("memory", 0) + metrics.get(DEVICE_METRIC, 0)
    return int(max(0, metrics.get("managed_bytes", 0) - elsewhere))


def unmanaged_bytes(state: WorkerState) -> int:
    return int(max(0, state.metrics.get("memory", 0) - in_memory_bytes(state)))


def _new_account(state: WorkerState) -> Account:
    # Dask does not tell the scheduler a host's memory, so the scheduler's own stands in until the worker does.
    limit = state.memory_limit or host_memory_bytes()
    worker = Worker(str(state.name), limit, state.nthreads, metrics=state.metrics)
    account = Account(worker)
    account.observe_unmanaged(unmanaged_bytes(state), bool(state.processing))
    return account

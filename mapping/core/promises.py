"""Tracks the memory reserved ("promised") on each worker for its assigned tasks. Heartbeats lag too much for that."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from dask_ballast.mapping.strategies.strategy import Task, Worker

# An unmeasured task is "on trial" for this long after its placement, until a heartbeat has shown its memory.
TRIAL_SECONDS = 1.2
# Unmanaged memory that grows by this share of the limit restarts a worker's trials.
_GROWING = 0.03


@dataclass(slots=True)
class _Promise:
    account: Account
    lasting_bytes: int
    peak_bytes: int
    seconds: float
    prefix: str
    unmeasured: bool


class Account:
    """Maintains the reserved-memory fields of one ``Worker`` record."""

    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self.peaks: list[int] = []
        self.trials: dict[Hashable, float] = {}
        self._idle_bytes: int | None = None
        self._trial_bytes = self._resting_bytes = 0

    @property
    def promised_bytes(self) -> int:
        """What the assigned tasks will fetch and return, and the needs of those that can run at once."""
        return self.worker.promised_bytes + self.worker.beside_peak_bytes + self.worker.next_peak_bytes

    def observe_unmanaged(self, measured_bytes: int, tasks_running: bool) -> None:
        """Record a reading of unmanaged memory, less the reserved peaks that it may already include."""
        worker = self.worker
        self._idle_bytes = min(measured_bytes, self._idle_bytes or measured_bytes)
        reserved = worker.beside_peak_bytes + worker.next_peak_bytes if tasks_running else 0
        worker.unmanaged_bytes = max(self._idle_bytes, measured_bytes - reserved)
        resting = (
            min(self._resting_bytes or measured_bytes, worker.unmanaged_bytes) if tasks_running else measured_bytes
        )
        self._resting_bytes, worker.passing_bytes = resting, worker.unmanaged_bytes - resting

    def end_trials(self, now: float) -> None:
        worker = self.worker
        if not self.trials:
            self._trial_bytes = worker.unmanaged_bytes
            return
        if worker.unmanaged_bytes > self._trial_bytes + _GROWING * worker.memory_limit_bytes:
            # The tasks on trial are still allocating.
            self._trial_bytes, self.trials = worker.unmanaged_bytes, dict.fromkeys(self.trials, now)
        self.trials = {key: began for key, began in self.trials.items() if now - began < TRIAL_SECONDS}
        worker.untried = len(self.trials)

    def recount(self) -> None:
        worker = self.worker
        top = self.peaks[-worker.threads :]
        worker.next_peak_bytes = top[0] if len(top) == worker.threads else 0
        worker.beside_peak_bytes = sum(top) - worker.next_peak_bytes
        worker.untried = len(self.trials)


class Promises:
    def __init__(self) -> None:
        self._promises: dict[Hashable, _Promise] = {}
        self._unmeasured: dict[str, dict[Hashable, None]] = {}

    def promise(
        self, item: Hashable, task: Task, account: Account, fetch_bytes: int, seconds: float, now: float
    ) -> None:
        self.release(item)
        unmeasured = task.peak_bytes is None
        lasting_bytes = fetch_bytes + task.output_bytes
        promise = _Promise(
            account, lasting_bytes, (task.peak_bytes or 0) + task.output_bytes, seconds, task.prefix, unmeasured
        )
        self._promises[item] = promise
        account.worker.unmeasured += unmeasured
        account.worker.promised_bytes += promise.lasting_bytes
        account.worker.busy_seconds += seconds
        bisect.insort(account.peaks, promise.peak_bytes)
        if unmeasured:
            account.trials[item] = now
            self._unmeasured.setdefault(task.prefix, {})[item] = None
        account.recount()

    def measured(self, prefix: str, describe: Callable[[Any], Task]) -> None:
        """Update the reservations of the tasks with this prefix that were placed before their need was known."""
        for key in list(self._unmeasured.get(prefix, ())):
            if (task := describe(key)).peak_bytes is not None:
                promise = self._promises[key]
                self.promise(key, task, promise.account, promise.lasting_bytes, promise.seconds, now=0.0)

    def release(self, key: Hashable) -> None:
        if promise := self._promises.pop(key, None):
            account = promise.account
            account.worker.promised_bytes -= promise.lasting_bytes
            account.worker.unmeasured -= promise.unmeasured
            account.worker.busy_seconds = max(0.0, account.worker.busy_seconds - promise.seconds)
            del account.peaks[bisect.bisect_right(account.peaks, promise.peak_bytes) - 1]
            account.trials.pop(key, None)
            account.recount()
            if promise.unmeasured:
                del self._unmeasured[promise.prefix][key]
                if not self._unmeasured[promise.prefix]:
                    del self._unmeasured[promise.prefix]

"""The ``adaptive`` strategy: places a task where its inputs, peak and output fit beside the worker's other memory."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple

from dask_ballast.mapping.memory import NEGLIGIBLE_SHARE
from dask_ballast.mapping.strategies.buckets import apportion, assign
from dask_ballast.mapping.strategies.lookup import named, with_free_slots
from dask_ballast.mapping.strategies.strategy import Demand, Reason, Strategy, Table, Task, TaskTooLarge, Wait, Worker

# A worker this close to the largest counts as large.
_LARGE = 0.75
# Assembling a shuffle's output and working on it takes about this many times its size.
_SHUFFLE_COPIES = 3
# Instant tasks go to a worker this far beyond its slots, so that several share a message.
_INSTANT_AHEAD = 6


class _Fit(NamedTuple):
    """A worker that can hold a task: whether it would have to spill, and why the task would wait, if it would."""

    worker: Worker
    spills: bool
    wait: Reason | None


class Adaptive(Strategy):
    name = "adaptive"
    guards = True

    def __init__(self) -> None:
        self._rows: Table = {}
        # The worker that is being sent a batch of root tasks, their kind, and how many more it may get.
        self._batch = ("", "", 0)

    def choose(self, task: Task, workers: Sequence[Worker]) -> str | Wait:
        if task.certain_bytes > workers[0].thresholds.terminate * task.largest_limit_bytes:
            raise TaskTooLarge
        if task.killed_limit_bytes and not (workers := _larger(task, workers)):
            return Wait(Reason.ABSENT)
        # Fast path, which must be cheap on a large cluster: there is room where Dask would put the task.
        if task.root:
            if name := self._next_in_batch(task, workers):
                return name
            free = [w for w in (workers if task.is_instant else with_free_slots(workers)) if _has_slot(task, w)]
            if not free:
                return Wait(Reason.BUSY)
            for worker in sorted(free, key=_load if task.peak_bytes is not None else _load_then_size):
                if _fit(task, worker) == (worker, False, None):
                    self._batch = (worker.name, task.prefix, task.batch_size - 1)
                    return worker.name
        elif roomy := [w for w in named(workers, task.local_bytes) if _fit(task, w) == (w, False, None)]:
            return _soonest(task, [_Fit(worker, False, None) for worker in roomy]).worker.name
        fits = [fit for worker in workers if (fit := _fit(task, worker))]
        return _best(task, fits, workers) if fits else _last_resort(task, workers)

    def _next_in_batch(self, task: Task, workers: Sequence[Worker]) -> str | None:
        """Root tasks next to each other in priority mostly share a dependent, which then has nothing to fetch."""
        name, prefix, left = self._batch
        for worker in named(workers, [name]) if left and prefix == task.prefix else ():
            if any(other.assigned < other.threads for other in with_free_slots(workers) if other is not worker):
                break  # an idle thread gains more than a saved transfer
            if not worker.backlog and _fit(task, worker) in ((worker, False, None), (worker, False, Reason.BUSY)):
                self._batch = (name, prefix, min(left, task.batch_size) - 1)
                return name
        self._batch = ("", "", 0)
        return None

    def insist(self, task: Task, workers: Sequence[Worker]) -> str:
        workers = _larger(task, workers) or workers
        fits = [fit for worker in workers if (fit := _fit(task, worker))]
        return _soonest(task, fits).worker.name if fits else max(workers, key=attrgetter("room_alone_bytes")).name

    def may_steal(self, task: Task, thief: Worker) -> bool:
        return thief.memory_limit_bytes > task.killed_limit_bytes and _fit(task, thief) == (thief, False, None)

    def shares(self, piece_bytes: int | None, workers: Sequence[Worker]) -> dict[str, float] | None:
        largest = max(worker.memory_limit_bytes for worker in workers)
        eligible = [
            worker
            for worker in workers
            if worker.memory_limit_bytes >= _LARGE * largest
            or (piece_bytes is not None and _SHUFFLE_COPIES * piece_bytes * worker.threads <= _room(worker))
        ]
        return {worker.name: worker.memory_limit_bytes for worker in eligible}

    def table(self, homes: Sequence[str], workers: Sequence[Worker], demand: Demand) -> Table:
        room = {worker.name: max(0.0, _room(worker, worker.thresholds.spill)) for worker in workers}
        roomy = {name for name, left in room.items() if left >= demand.most_bytes}
        kept = {home: min(1.0, room.get(home, 0) / max(1, demand.home_bytes[home])) for home in homes}
        kept |= dict.fromkeys(roomy, 1.0)
        spare = {name: left - kept.get(name, 0) * demand.home_bytes.get(name, 0) for name, left in room.items()}
        # Workers that can take anything share the rest evenly; failing those, it goes by the room left.
        takers = dict.fromkeys(sorted(roomy), 1.0) or {name: left for name, left in spare.items() if left > 1}
        if not takers:
            takers = {worker.name: max(1.0, room[worker.name]) for worker in workers}
        total = sum(takers.values())
        for home in homes:
            shares = {name: (1 - kept[home]) * weight / total for name, weight in takers.items()}
            shares[home] = shares.get(home, 0.0) + kept[home]
            self._rows[home] = assign(apportion(shares), self._rows.get(home))
        return {home: self._rows[home] for home in homes}


def _fit(task: Task, worker: Worker) -> _Fit | None:
    """None if the worker cannot hold the task even alone."""
    limit, thresholds, load = worker.memory_limit_bytes, worker.thresholds, worker.load(task)
    # On workers that cannot overflow, an unmeasured kind goes only to large ones, and at first to half their threads.
    risky = task.peak_bytes is None and thresholds.fragile
    if not load.fits_alone(limit, thresholds) or (risky and limit < _LARGE * task.largest_limit_bytes):
        return None
    if risky and worker.unmeasured:  # assume that it needs as much as the unmeasured tasks there
        load = load._replace(need_bytes=worker.passing_bytes // worker.unmeasured)
    wait = None
    if load.must_wait(limit, thresholds) or worker.keeps_room_from(task):
        wait, load = Reason.ROOM, load._replace(beside_bytes=0)
    elif task.peak_bytes is None and (
        not _has_slot(task, worker) or risky * worker.untried >= max(2, worker.threads // 2)
    ):
        wait = Reason.UNMEASURED
    elif task.root and not _has_slot(task, worker):
        wait = Reason.BUSY
    local = task.local_bytes.get(worker.name, 0)
    fetched = task.input_bytes - local
    added = fetched + task.output_bytes
    at_peak = min(fetched + load.need_bytes, load.spill_bytes(thresholds.spill * limit))
    spilled = max(at_peak, min(added, added - _room(worker)))
    # Spilling is a write and a read, so it is preferred to moving inputs of over twice the size.
    return _Fit(worker, spilled > max(NEGLIGIBLE_SHARE * limit, local / 2), wait)


def _best(task: Task, fits: list[_Fit], workers: Sequence[Worker]) -> str | Wait:
    fits = [fit for fit in fits if not (fit.wait and fit.worker.held_up)] or fits
    # When the cluster as a whole has no room left, waiting for some would only leave threads idle.
    cluster_full = sum(map(_room, workers)) < 0
    # A worker no larger than the task's home may seem to have more room only because its tasks are unmeasured.
    home_bytes = max((fit.worker.memory_limit_bytes for fit in fits if fit.worker.name == task.home), default=0)
    uncertain = {
        w for w in workers if w.unmeasured and w.memory_limit_bytes <= home_bytes and w.name not in task.local_bytes
    }
    roomy = [fit for fit in fits if not fit.spills and not (cluster_full and fit.wait) and fit.worker not in uncertain]
    if (
        not roomy
        and not cluster_full
        and max(w.memory_limit_bytes for w in workers) < _LARGE * task.largest_limit_bytes
    ):
        return Wait(Reason.ABSENT)
    fits = roomy or fits
    if task.root and (ready := [fit.worker for fit in fits if not fit.wait]):
        return min(ready, key=_load).name
    if task.peak_bytes is None:
        # An unmeasured task may be short, so its inputs move only to a worker with an idle thread.
        fits = [f for f in fits if f.worker.name in task.local_bytes or f.worker.assigned < f.worker.threads] or fits
    worker, _, wait = _soonest(task, fits)
    return Wait(wait, worker.name) if wait else worker.name


def _last_resort(task: Task, workers: Sequence[Worker]) -> str | Wait:
    """Place a task that is estimated to fit nowhere: alone, on the large worker with the most room."""
    large = [worker for worker in workers if worker.memory_limit_bytes >= _LARGE * task.largest_limit_bytes]
    if not large:
        return Wait(Reason.ABSENT)
    if any(not worker.thresholds.spills and worker.held_bytes for worker in large):
        return Wait(Reason.ROOM)  # other tasks may release results
    worker = max(large, key=lambda worker: (not worker.assigned, not worker.held_up, worker.room_alone_bytes))
    return Wait(Reason.ROOM, worker.name) if worker.assigned else worker.name


def _larger(task: Task, workers: Sequence[Worker]) -> list[Worker]:
    """Workers larger than any that was too small for the task; if the cluster has none, its largest."""
    least = min(task.killed_limit_bytes + 1, task.largest_limit_bytes)
    return [worker for worker in workers if worker.memory_limit_bytes >= least]


def _has_slot(task: Task, worker: Worker) -> bool:
    return worker.free_slots + _INSTANT_AHEAD * task.is_instant > task.root * worker.backlog


def _room(worker: Worker, share: float | None = None) -> float:
    line = (share or worker.thresholds.target) * worker.memory_limit_bytes
    return line - worker.unmanaged_bytes + worker.passing_bytes - worker.held_bytes - worker.promised_bytes


def _load(worker: Worker) -> float:
    return worker.assigned / worker.threads


def _load_then_size(worker: Worker) -> tuple[float, int]:
    return _load(worker), -worker.memory_limit_bytes


def _soonest(task: Task, fits: Iterable[_Fit]) -> _Fit:
    def start(fit: _Fit) -> tuple[float, bool, int]:
        worker = fit.worker
        at_once = max(1, min(worker.assigned, worker.threads)) if fit.wait else worker.threads
        fetching = (task.input_bytes - task.local_bytes.get(worker.name, 0)) / task.bytes_per_second
        return worker.busy_seconds / at_once + fetching, bool(fit.wait), worker.held_bytes

    return min(fits, key=start)

"""Placement by what fits: inputs to fetch, peak and output, beside what is held and promised."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from dask_ballast.mapping.strategies.buckets import apportion, assign
from dask_ballast.mapping.strategies.lookup import named, with_free_slots
from dask_ballast.mapping.strategies.strategy import Demand, Reason, Strategy, Table, Task, TaskTooLarge, Wait, Worker

# Shares of a worker's limit. Dask spills results past 0.6, spills anything past 0.7, pauses at 0.8
# and kills at 0.95.
_LASTING, _SPILL, _PAUSE, _SAFE, _KILL = 0.6, 0.7, 0.8, 0.9, 0.95
_TRIFLE = 0.005
# A worker this close to the largest counts as large, and a kind never measured is given this much room.
_LARGE, _UNTRIED_ROOM = 0.75, 0.25
_GROWTH = 1.5
# When the whole cluster is this full, waiting for room would only leave threads idle.
_CROWDED = 0.55
# Assembling a shuffle's output and working on it takes about this many times its size.
_SHUFFLE_COPIES = 3
# Instant tasks go to a worker this far beyond its slots, so that several share a message.
_INSTANT_AHEAD = 6


class Adaptive(Strategy):
    name = "adaptive"

    def __init__(self) -> None:
        self._rows: Table = {}

    def choose(self, task: Task, workers: Sequence[Worker]) -> str | Wait:
        if task.certain_bytes > _KILL * task.largest_limit_bytes:
            raise TaskTooLarge
        if task.killed_limit_bytes and not (workers := _large_enough(task, workers)):
            return Wait(Reason.ABSENT)
        if task.peak_bytes is None:
            return _try_on_large(task, workers) or Wait(Reason.UNMEASURED)
        return (_place_root if task.root else _place_near_inputs)(task, workers) or Wait(Reason.ROOM)

    def insist(self, task: Task, workers: Sequence[Worker]) -> str:
        largest = max(worker.memory_limit_bytes for worker in workers)
        large = [worker for worker in workers if worker.memory_limit_bytes >= _LARGE * largest]
        known = task.peak_bytes is not None and not task.killed_limit_bytes
        safe = [worker for worker in workers if known and _safe(task, worker)]
        return _soonest(task, safe or large)

    def may_steal(self, task: Task, thief: Worker) -> bool:
        if task.peak_bytes is None:
            return _may_try(task, thief)
        if thief.memory_limit_bytes <= task.killed_limit_bytes:
            return False
        # Several steals can be under way before the first is counted, so all its threads must have room.
        crowd = replace(task, peak_bytes=task.peak_bytes * thief.threads)
        return _fits(crowd, thief) or (_leaves_little(task, thief) and _safe(crowd, thief))

    def shares(self, piece_bytes: int | None, workers: Sequence[Worker]) -> dict[str, float] | None:
        largest = max(worker.memory_limit_bytes for worker in workers)
        able = [
            worker
            for worker in workers
            if worker.memory_limit_bytes >= _LARGE * largest
            or (piece_bytes is not None and _SHUFFLE_COPIES * piece_bytes * worker.threads <= _room(worker))
        ]
        return {worker.name: worker.memory_limit_bytes for worker in able}

    def table(self, homes: Sequence[str], workers: Sequence[Worker], demand: Demand) -> Table:
        room = {worker.name: max(0.0, _room(worker, _SPILL)) for worker in workers}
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


def _place_root(task: Task, workers: Sequence[Worker]) -> str | None:
    ahead = _INSTANT_AHEAD * task.is_instant
    free = [w for w in (workers if ahead else with_free_slots(workers)) if w.free_slots + ahead > w.backlog]
    # The usual case on a large cluster, where sorting would be the decision's cost.
    for worker in free:
        if not worker.assigned and _fits(task, worker):
            return worker.name
    free.sort(key=_load)
    for worker in free:
        if _fits(task, worker):
            return worker.name
    if not free or _worth_waiting(task, workers):
        return None
    safe = [worker for worker in free if _safe(task, worker)]
    return safe[0].name if safe else _last_resort(task, workers)


def _place_near_inputs(task: Task, workers: Sequence[Worker]) -> str | None:
    holders = named(workers, task.local_bytes)
    if fitting := [worker for worker in holders if _fits(task, worker)]:
        return _soonest(task, fitting)
    safe = [worker for worker in holders if _safe(task, worker)]
    # A full worker may spill for a task that leaves nothing behind, but moving its inputs costs more.
    if staying := [worker for worker in safe if _leaves_little(task, worker)]:
        return _soonest(task, staying)
    fitting = [worker for worker in workers if _fits(task, worker)]
    if safe:
        # One that is no larger may look roomier only because what it runs has not been measured.
        limit = max(worker.memory_limit_bytes for worker in safe)
        fitting = [worker for worker in fitting if not worker.unmeasured or worker.memory_limit_bytes > limit]
    later = [
        worker
        for worker in holders
        if worker.assigned
        and (_fits_alone(task, worker) or (_leaves_little(task, worker) and _safe(task, worker, alone=True)))
    ]
    if fitting or later:
        soonest = _soonest(task, fitting + later)
        return soonest if any(worker.name == soonest for worker in fitting) else None
    if _worth_waiting(task, workers):
        return None
    safe = safe or [worker for worker in workers if _safe(task, worker)]
    return _soonest(task, safe) if safe else _last_resort(task, workers)


def _try_on_large(task: Task, workers: Sequence[Worker]) -> str | None:
    """A kind never measured runs on large workers, and only as their slots open, until one has finished."""
    free = [worker for worker in with_free_slots(workers) if worker.free_slots > task.root * worker.backlog]
    if not (free := [worker for worker in free if _may_try(task, worker)]):
        return None
    if task.root:
        return min(free, key=_load).name
    if near := [worker for worker in free if worker.name in task.local_bytes]:
        return _soonest(task, near)
    # Inputs move only to a thread that would stand idle, and only if that is sooner than waiting.
    idle = [worker for worker in free if worker.assigned < worker.threads]
    if not idle:
        return None
    soonest = _soonest(task, idle + [w for w in named(workers, task.local_bytes) if _counts_as_large(task, w)])
    return soonest if any(worker.name == soonest for worker in idle) else None


def _counts_as_large(task: Task, worker: Worker) -> bool:
    limit = worker.memory_limit_bytes
    if limit >= _LARGE * task.largest_limit_bytes:
        return True
    # What has run for long on the large workers would have fitted here.
    return task.standstill_bytes is not None and task.standstill_bytes <= _LASTING * limit and not worker.assigned


def _may_try(task: Task, worker: Worker) -> bool:
    limit = worker.memory_limit_bytes
    most = max(2, worker.threads // 2)
    if not _counts_as_large(task, worker) or worker.untried >= most:
        return False
    if worker.threads == 1 or not worker.assigned:
        return True  # nothing will run beside it
    # Those on trial do not show in the worker's memory yet.
    room = _UNTRIED_ROOM * (1 + 2 * worker.untried / most) * limit
    # The next may well be like the unmeasured ones there, which may still be growing.
    room = max(room, _GROWTH * worker.unmanaged_bytes / worker.unmeasured) if worker.unmeasured else room
    return _in_memory(worker) + worker.beside_peak_bytes + room <= _KILL * limit


def _large_enough(task: Task, workers: Sequence[Worker]) -> list[Worker]:
    """Workers larger than any that the task has killed; if the cluster has none, its largest."""
    least = min(task.killed_limit_bytes + 1, task.largest_limit_bytes)
    return [worker for worker in workers if worker.memory_limit_bytes >= least]


def _worth_waiting(task: Task, workers: Sequence[Worker]) -> bool:
    limits = [worker.memory_limit_bytes for worker in workers]
    if max(limits) < _LARGE * task.largest_limit_bytes:
        return True  # a larger worker is paused or restarting
    if sum(worker.unmanaged_bytes + worker.held_bytes for worker in workers) > _CROWDED * sum(limits):
        return False
    return any(worker.assigned and _fits_alone(task, worker) for worker in workers)


def _last_resort(task: Task, workers: Sequence[Worker]) -> str | None:
    """No free worker is safe: wait for a safe one if there can be any, else run alone on a large one."""
    if any(worker.assigned and _safe(task, worker, alone=True) for worker in workers):
        return None
    idle = [w for w in workers if not w.assigned and w.memory_limit_bytes >= _LARGE * task.largest_limit_bytes]
    return max(idle, key=lambda worker: worker.available_bytes).name if idle else None


def _fits(task: Task, worker: Worker) -> bool:
    """Whether the worker can run the task without spilling."""
    peak = worker.beside_peak_bytes + max(task.peak_bytes or 0, worker.next_peak_bytes)
    return _has_room(task, worker, worker.held_bytes + worker.promised_bytes, peak)


def _fits_alone(task: Task, worker: Worker) -> bool:
    return _has_room(task, worker, worker.held_bytes, task.peak_bytes or 0)


def _has_room(task: Task, worker: Worker, held: int, peak: int) -> bool:
    limit = worker.memory_limit_bytes
    added = task.input_bytes - task.local_bytes.get(worker.name, 0) + task.output_bytes
    lasting = worker.unmanaged_bytes + held + added
    if added > _TRIFLE * limit and lasting > _LASTING * limit:
        return False
    # With nothing to spill, only a pause does harm.
    return lasting + peak <= (_SPILL if held + added > 4 * _TRIFLE * limit else _PAUSE) * limit


def _safe(task: Task, worker: Worker, alone: bool = False) -> bool:
    """Whether the worker survives the task, though it may spill."""
    limit = worker.memory_limit_bytes
    peak = (task.peak_bytes or 0) + task.output_bytes + (0 if alone else worker.beside_peak_bytes)
    resident = max(_in_memory(worker) + _fetch(task, worker), worker.unmanaged_bytes + task.input_bytes)
    return resident + peak <= _SAFE * limit


def _leaves_little(task: Task, worker: Worker) -> bool:
    limit = worker.memory_limit_bytes
    return task.output_bytes <= _TRIFLE * limit and _fetch(task, worker) <= 4 * _TRIFLE * limit


def _in_memory(worker: Worker) -> float:
    """The memory that the worker will have once it has spilled what Dask makes it spill."""
    total = worker.unmanaged_bytes + worker.held_bytes + worker.promised_bytes
    return max(worker.unmanaged_bytes, min(total, _SPILL * worker.memory_limit_bytes))


def _room(worker: Worker, share: float = _LASTING) -> float:
    return share * worker.memory_limit_bytes - worker.unmanaged_bytes - worker.held_bytes - worker.promised_bytes


def _fetch(task: Task, worker: Worker) -> int:
    return task.input_bytes - task.local_bytes.get(worker.name, 0)


def _load(worker: Worker) -> float:
    return worker.assigned / worker.threads


def _soonest(task: Task, workers: Iterable[Worker]) -> str:
    def start(worker: Worker) -> tuple[float, int]:
        return worker.busy_seconds / worker.threads + _fetch(task, worker) / task.bytes_per_second, worker.held_bytes

    return min(workers, key=start).name

"""Every use that placement makes of the scheduler's private names.

A scheduler plugin has no hook for placement, and restrictions set in advance would switch off Dask's
queuing. So the transitions that dispatch a task are wrapped, on the scheduler instance alone.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Protocol

from distributed import Scheduler
from distributed.protocol import pickle
from distributed.scheduler import TaskState, WorkerState
from distributed.utils import nbytes

from dask_ballast.monitor.patches import Patches

# A worker, None to wait, an error that fails the task, or AS_DASK for whatever Dask would do.
AS_DASK = "as-dask"
Order = WorkerState | BaseException | str | None


class Decider(Protocol):
    def governs(self, key: Any = None, client: str | None = None) -> bool:
        """Whether that task, or that client's data, is placed by the strategy."""

    def arrive(self, task: TaskState) -> Order:
        """The order for a task that has just become ready."""

    def hold(self, task: TaskState) -> None: ...

    def placed(self, task: TaskState, worker: WorkerState, by_dask: bool) -> None: ...

    def annotate(self, task: TaskState, message: dict[str, Any]) -> dict[str, Any]:
        """The message that sends a task to its worker."""

    def overflow_limit_bytes(self, worker: WorkerState) -> int: ...

    def retry(self, *, stimulus_id: str) -> None: ...

    def thieves(self, task: TaskState, allowed: set[WorkerState] | None) -> set[WorkerState] | None: ...

    def partition_workers(self, partitions: int, piece_bytes: int | None) -> list[str] | None: ...


class Hooks:
    def __init__(self, scheduler: Scheduler, decider: Decider) -> None:
        self._scheduler = scheduler
        self._decider = decider
        self._dask_ready = scheduler._TRANSITIONS_TABLE["waiting", "processing"]
        self.valid_workers: Callable[[TaskState], set[WorkerState] | None] = scheduler.valid_workers
        self._dask_send = scheduler.send_task_to_worker
        self._decided: tuple[Order, bool] = (None, False)
        self.closed = False
        self._patches = Patches()
        table = {
            **scheduler._TRANSITIONS_TABLE,
            ("waiting", "processing"): self._ready,
            ("no-worker", "processing"): self._runnable_again,
            ("queued", "processing"): self._dequeued,
        }
        self._patches.attribute(scheduler, "_TRANSITIONS_TABLE", table)
        self._patches.attribute(scheduler, "stimulus_queue_slots_maybe_opened", decider.retry)
        self._patches.attribute(scheduler, "valid_workers", self._valid_workers)
        self._patches.attribute(scheduler, "send_task_to_worker", self._stolen)
        self._patches.wrap(scheduler, "_task_to_msg", self._message)
        self._patches.wrap(scheduler, "_add_to_processing", self._add_to_processing)
        self._dask_scatter = scheduler.handlers["scatter"]
        self._patches.handler(scheduler.handlers, "scatter", self._scatter)
        if shuffles := scheduler.plugins.get("shuffle"):
            self._dask_worker_for = shuffles._calculate_worker_for  # type: ignore[attr-defined]
            self._patches.attribute(shuffles, "_calculate_worker_for", self._worker_for)

    def close(self, stimulus_id: str) -> None:
        """Undo the patches, and release the queued tasks that Dask itself would not have queued."""
        scheduler = self._scheduler
        self.closed = True
        self._patches.undo()
        held_back = [task for task in scheduler.queued if not self.dask_would_queue(task)]
        held_back.sort(key=lambda task: task.priority or (), reverse=True)
        scheduler.transitions({task.key: "released" for task in held_back}, stimulus_id)
        scheduler.stimulus_queue_slots_maybe_opened(stimulus_id=stimulus_id)

    def dask_would_queue(self, task: TaskState) -> bool:
        return self.may_queue(task) and self._scheduler.is_rootish(task)

    def may_queue(self, task: TaskState) -> bool:
        return task._queueable and math.isfinite(self._scheduler.WORKER_SATURATION)

    def expected_seconds(self, task: TaskState) -> float:
        return self._scheduler._get_prefix_duration(task.prefix)

    def dask_choice(self, task: TaskState) -> WorkerState | None:
        """Where Dask would send a task that is queued."""
        if self.dask_would_queue(task):
            return self._scheduler.decide_worker_rootish_queuing_enabled()
        return self._scheduler.decide_worker_non_rootish(task)

    def dispatch(self, task: TaskState, order: Order, stimulus_id: str, by_dask: bool = False) -> None:
        """Carry out an order on a queued task."""
        self._decided = (order, by_dask)
        self._scheduler.transitions({task.key: "processing"}, stimulus_id)

    def _ready(self, scheduler: Scheduler, key: Any, stimulus_id: str) -> Any:
        task = scheduler.tasks[key]
        order = self._decider.arrive(task)
        if order is AS_DASK:
            outcome = self._dask_ready(scheduler, key, stimulus_id)
            if task.processing_on:
                self._decider.placed(task, task.processing_on, by_dask=True)
            if outcome[0].get(key) != "queued":
                return outcome
            order = None
        return self._carry_out(task, order, stimulus_id)

    def _runnable_again(self, scheduler: Scheduler, key: Any, stimulus_id: str) -> Any:
        # Through "released" it becomes ready once more, and is decided like any other task.
        return {key: "released"}, {}, {}

    def _dequeued(self, scheduler: Scheduler, key: Any, stimulus_id: str) -> Any:
        task = scheduler.tasks[key]
        (order, by_dask), self._decided = self._decided, (None, False)
        scheduler.queued.discard(task)
        return self._carry_out(task, order, stimulus_id, by_dask)

    def _carry_out(self, task: TaskState, order: Order, stimulus_id: str, by_dask: bool = False) -> Any:
        scheduler = self._scheduler
        if isinstance(order, WorkerState):
            self._decider.placed(task, order, by_dask)
            return scheduler._add_to_processing(task, order, stimulus_id=stimulus_id)
        if isinstance(order, BaseException):
            error = _pickled(order)
            return scheduler._propagate_erred(task, cause=task.key, exception=error, exception_text=repr(order))
        task.state = "queued"
        scheduler.queued.add(task)
        self._decider.hold(task)
        return {}, {}, {}

    def _message(self, make: Any, task: TaskState) -> dict[str, Any]:
        return self._decider.annotate(task, make(task))

    def _add_to_processing(self, add: Any, task: TaskState, worker: WorkerState, stimulus_id: str) -> Any:
        """Raise the limit by the overflow limit during the call. Dask fails a task whose inputs exceed the limit."""
        limit = worker.memory_limit
        worker.memory_limit = limit and limit + self._decider.overflow_limit_bytes(worker)
        try:
            return add(task, worker, stimulus_id)
        finally:
            worker.memory_limit = limit

    def _valid_workers(self, task: TaskState) -> set[WorkerState] | None:
        allowed = self.valid_workers(task)
        # Only work stealing asks about a task that is placed already.
        return self._decider.thieves(task, allowed) if task.processing_on else allowed

    def _stolen(self, worker: str, task: TaskState) -> None:
        self._decider.placed(task, self._scheduler.workers[worker], by_dask=False)
        self._dask_send(worker, task)

    def forbid_stealing(self, task: TaskState) -> None:
        if stealing := self._scheduler.extensions.get("stealing"):
            stealing.remove_key_from_stealable(task)

    def move(self, task: TaskState, thief: WorkerState) -> None:
        """Move a task through a work-stealing request, which succeeds only if the task has not started."""
        if stealing := self._scheduler.extensions.get("stealing"):
            stealing.move_task_request(task, task.processing_on, thief)

    def take_back(self, task: TaskState, worker: WorkerState) -> None:
        self._scheduler._reschedule(task.key, worker.address, stimulus_id="ballast-guard")

    async def _scatter(self, data: dict[Any, Any], workers: Any, broadcast: Any = False, **options: Any) -> Any:
        if workers is None and not broadcast and data and self._decider.governs(client=options.get("client")):
            sizes = [sum(map(nbytes, getattr(value, "frames", ()))) for value in data.values()]
            eligible = self._decider.partition_workers(len(data), max(sizes)) or ()
            workers = [state.address for state in self._scheduler.running if state.address in eligible] or None
        return await self._dask_scatter(data=data, workers=workers, broadcast=broadcast, **options)

    def _worker_for(self, spec: Any) -> Any:
        from distributed.shuffle._core import barrier_key

        barrier = self._scheduler.tasks[barrier_key(spec.id)]
        if barrier.worker_restrictions or not self._decider.governs(barrier.key):
            return self._dask_worker_for(spec)
        partitions = sum(1 for _ in spec.output_partitions)
        inputs = [sum(d.get_nbytes() for d in t.dependencies) for t in barrier.dependencies if t.processing_on]
        piece_bytes = max(inputs, default=0) * len(barrier.dependencies) // max(1, partitions)
        # Dask spreads the partitions over this list, and keeps joined shuffles aligned.
        workers: Any = self._decider.partition_workers(partitions, piece_bytes or None)
        before, barrier.worker_restrictions = barrier.worker_restrictions, workers
        try:
            return self._dask_worker_for(spec)
        finally:
            barrier.worker_restrictions = before


def _pickled(error: BaseException) -> Any:
    try:
        return pickle.dumps(error)
    except Exception:
        return pickle.dumps(RuntimeError(repr(error)))

"""Handles the calls of the workers' guards: records which workers can overflow, and renews those that leak.

A renewal copies the worker's results elsewhere, and has its nanny restart it.
"""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Iterable
from functools import partial
from typing import Any
from weakref import WeakSet

from distributed import Scheduler
from distributed.core import Status
from distributed.scheduler import TaskState, WorkerState

from dask_ballast.mapping.core.needs import NEARLY_EMPTY
from dask_ballast.mapping.memory import NEGLIGIBLE_SHARE, Thresholds
from dask_ballast.mapping.scheduler.adapter import SchedulerAdapter
from dask_ballast.mapping.scheduler.workers import RESTART_SECONDS
from dask_ballast.monitor.bounded import keep_newest
from dask_ballast.monitor.messages import EVENT_TOPIC
from dask_ballast.store.enums import EventKind
from dask_ballast.store.units import counted, size

logger = logging.getLogger(__name__)
# Results are handed over this much at a time, as Dask fetches them.
_BATCH_BYTES = 50_000_000


class Guards:
    def __init__(self, scheduler: Scheduler, adapter: SchedulerAdapter) -> None:
        self._scheduler, self._adapter = scheduler, adapter
        self._renewal_lock = asyncio.Lock()
        # Results that a renewal has lost. Losing one twice could make a job loop for ever.
        self._lost: WeakSet[TaskState] = WeakSet()
        self._reported: set[str] = set()
        # Maps a renewed worker's old address to its nanny's address, which does not change.
        self._nannies: dict[str, str] = {}

    def follow_renewals(self, keys: Iterable[Any]) -> None:
        """Point restrictions at renewed workers' new addresses. Dask keeps the old ones, so tasks would never run."""
        if not self._nannies:
            return
        workers, tasks = self._scheduler.workers, self._scheduler.tasks
        address_by_nanny = {state.nanny: address for address, state in workers.items()}
        moved = {
            old: address_by_nanny[nanny]
            for old, nanny in self._nannies.items()
            if old not in workers and nanny in address_by_nanny
        }
        for key in keys:
            if (task := tasks.get(key)) and task.worker_restrictions:
                task.worker_restrictions = {moved.get(address, address) for address in task.worker_restrictions}

    async def answer(self, question: str, worker: str, facts: Any) -> bool:
        """Whether the worker is about to be restarted."""
        self._adapter.current()
        if (state := self._scheduler.workers.get(worker)) is None:
            return False
        if question == "leaked":
            return await self._renew(state, *facts)
        self._guarded(state, *facts)
        return False

    def _guarded(self, state: WorkerState, shares: Any, why_not: str | None, networked: bool) -> None:
        thresholds = self._adapter.accounts[str(state.name)].worker.thresholds = Thresholds(*shares)
        slow = "overflows to a network file system, which is slow; set Dask's temporary-directory to a local disk"
        detail = f"cannot overflow to disk, since {why_not}" if why_not else slow if networked else None
        if detail and detail not in self._reported:
            self._reported.add(detail)
            # Logged with the next graph, because a recording starts only after its placement has.
            self._adapter.notices.append(partial(self._log_event, state, EventKind.UNGUARDED, detail))
            if thresholds.fragile or networked:
                logger.warning("Worker %s %s", state.name, detail)

    async def _renew(self, state: WorkerState, leaked_bytes: int, can_overflow: bool) -> bool:
        """Move a worker's results and tasks elsewhere, and have its nanny restart it. False if it must stay."""
        scheduler, adapter = self._scheduler, self._adapter
        if not state.nanny or state.actors or leaked_bytes <= NEARLY_EMPTY * state.memory_limit:
            return False
        async with self._renewal_lock:
            # If there is no recipient, wait for a restarting worker, which will have the most room.
            deadline = time.monotonic() + RESTART_SECONDS
            while _unreplicated(state) and time.monotonic() < deadline and self._awaits_recipient(state):
                await asyncio.sleep(0.05)
            results = _unreplicated(state)
            await self._replicate(state, results)
            left = _unreplicated(state)
            # Lost results must be recomputed. Accept that only if the worker cannot overflow, and only once.
            stays = any(can_overflow or not task.run_spec or task in self._lost for task in left)
            if stays or state.address not in scheduler.workers:
                return False
            self._lost.update(left)
            moved = [task for task in results if task not in left]
            facts = {"results": len(moved), "moved_bytes": sum(task.get_nbytes() for task in moved)}
            detail = (
                f"was restarted to get back {size(leaked_bytes)}, after handing over {counted(len(moved), 'result')}"
            )
            self._log_event(state, EventKind.RENEWED, detail, leaked_bytes=leaked_bytes, **facts)
            logger.warning("Worker %s %s", state.name, detail)
            scheduler.handle_worker_status_change(Status.closing_gracefully, state, "ballast-renewal")
            adapter.restarts(state)
            self._nannies[state.address] = state.nanny
            keep_newest(self._nannies)
            for task in list(state.processing):
                adapter.hooks.take_back(task, state)
            options: Any = {"wait_for_workers": False, "on_error": "return", "stimulus_id": "ballast-renewal"}
            scheduler.loop.add_callback(scheduler.restart_workers, [state.address], **options)
            return True

    def _recipients(self, source: WorkerState) -> dict[WorkerState, int]:
        """The workers that can receive results, with the bytes that each has room for."""
        self._adapter.current()
        rooms = {}
        for name, state in self._adapter.states.items():
            worker = self._adapter.accounts[name].worker
            if state is not source and state.status in (Status.running, Status.paused):
                # A full worker still takes small results, or two that leaked would keep each other from restarting.
                least = int(NEGLIGIBLE_SHARE * worker.memory_limit_bytes)
                rooms[state] = max(least, worker.room_alone_bytes - worker.passing_bytes)
        return rooms

    def _awaits_recipient(self, source: WorkerState) -> bool:
        return not self._recipients(source) and len(self._adapter.expected) > 1

    async def _replicate(self, source: WorkerState, results: list[TaskState]) -> None:
        results = sorted(results, key=TaskState.get_nbytes)
        while results and (rooms := self._recipients(source)):
            recipient = max(rooms, key=lambda state: rooms[state] - state.nbytes)
            batch = [results.pop()]
            total = batch[0].get_nbytes()
            while results and total + results[-1].get_nbytes() <= min(_BATCH_BYTES, rooms[recipient]):
                batch.append(results.pop())
                total += batch[-1].get_nbytes()
            if total <= rooms[recipient] and (held := [task for task in batch if source in (task.who_has or ())]):
                await self._scheduler.gather_on_worker(recipient.address, {task.key: [source.address] for task in held})

    def _log_event(self, state: WorkerState, kind: EventKind, detail: str, **facts: Any) -> None:
        self._scheduler.log_event(
            EVENT_TOPIC, {"worker": str(state.name), "kind": kind, "detail": detail, "facts": facts}
        )


def _unreplicated(state: WorkerState) -> list[TaskState]:
    def stays(other: WorkerState) -> bool:
        return other is not state and other.status != Status.closing_gracefully

    return [task for task in state.has_what if not any(map(stays, task.who_has or ()))]

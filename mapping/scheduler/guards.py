"""Answers the workers' guards: notes which can overflow, and starts one that has leaked afresh."""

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
        self._one_at_a_time = asyncio.Lock()
        # Results that a renewal has cost. To lose them twice would be to go round in circles.
        self._lost: WeakSet[TaskState] = WeakSet()
        self._said: set[str] = set()
        # For each address that a renewal has ended, that of its nanny, which stays.
        self._nannies: dict[str, str] = {}

    def follow_renewals(self, keys: Iterable[Any]) -> None:
        """Dask keeps restrictions as addresses, so a task that is bound to a renewed worker would wait for ever."""
        if not self._nannies:
            return
        workers, tasks = self._scheduler.workers, self._scheduler.tasks
        now = {state.nanny: address for address, state in workers.items()}
        moved = {old: now[nanny] for old, nanny in self._nannies.items() if old not in workers and nanny in now}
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
        if detail and detail not in self._said:
            self._said.add(detail)
            # With the next graph, since a recording begins only after its placement has.
            self._adapter.notices.append(partial(self._tell, state, EventKind.UNGUARDED, detail))
            if thresholds.fragile or networked:
                logger.warning("Worker %s %s", state.name, detail)

    async def _renew(self, state: WorkerState, leaked_bytes: int, can_overflow: bool) -> bool:
        """Take a worker's results and tasks from it. Then its nanny starts it afresh."""
        scheduler, adapter = self._scheduler, self._adapter
        if not state.nanny or state.actors or leaked_bytes <= NEARLY_EMPTY * state.memory_limit:
            return False
        async with self._one_at_a_time:
            # A worker that has just been renewed has the most room.
            deadline = time.monotonic() + RESTART_SECONDS
            while _only_here(state) and time.monotonic() < deadline and self._awaits_taker(state):
                await asyncio.sleep(0.05)
            results = _only_here(state)
            await self._hand_over(state, results)
            left = _only_here(state)
            # A result that is lost is computed again, which only a worker that cannot go on is worth.
            stays = any(can_overflow or not task.run_spec or task in self._lost for task in left)
            if stays or state.address not in scheduler.workers:
                return False
            self._lost.update(left)
            moved = [task for task in results if task not in left]
            facts = {"results": len(moved), "moved_bytes": sum(task.get_nbytes() for task in moved)}
            detail = (
                f"was restarted to get back {size(leaked_bytes)}, after handing over {counted(len(moved), 'result')}"
            )
            self._tell(state, EventKind.RENEWED, detail, leaked_bytes=leaked_bytes, **facts)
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

    def _takers(self, giver: WorkerState) -> dict[WorkerState, int]:
        """With the room that each has."""
        self._adapter.current()
        rooms = {}
        for name, state in self._adapter.states.items():
            worker = self._adapter.accounts[name].worker
            if state is not giver and state.status in (Status.running, Status.paused):
                # A full worker still takes small results, or two that leaked would keep each other from restarting.
                least = int(NEGLIGIBLE_SHARE * worker.memory_limit_bytes)
                rooms[state] = max(least, worker.room_alone_bytes - worker.passing_bytes)
        return rooms

    def _awaits_taker(self, giver: WorkerState) -> bool:
        return not self._takers(giver) and len(self._adapter.expected) > 1

    async def _hand_over(self, giver: WorkerState, results: list[TaskState]) -> None:
        results = sorted(results, key=TaskState.get_nbytes)
        while results and (rooms := self._takers(giver)):
            taker = max(rooms, key=lambda state: rooms[state] - state.nbytes)
            batch = [results.pop()]
            total = batch[0].get_nbytes()
            while results and total + results[-1].get_nbytes() <= min(_BATCH_BYTES, rooms[taker]):
                batch.append(results.pop())
                total += batch[-1].get_nbytes()
            if total <= rooms[taker] and (held := [task for task in batch if giver in (task.who_has or ())]):
                await self._scheduler.gather_on_worker(taker.address, {task.key: [giver.address] for task in held})

    def _tell(self, state: WorkerState, kind: EventKind, detail: str, **facts: Any) -> None:
        self._scheduler.log_event(
            EVENT_TOPIC, {"worker": str(state.name), "kind": kind, "detail": detail, "facts": facts}
        )


def _only_here(state: WorkerState) -> list[TaskState]:
    def stays(other: WorkerState) -> bool:
        return other is not state and other.status != Status.closing_gracefully

    return [task for task in state.has_what if not any(map(stays, task.who_has or ()))]

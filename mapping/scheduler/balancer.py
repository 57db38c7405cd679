"""Applies Omega's balancing on the scheduler, to the tasks that are annotated as pieces of a scan."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from distributed import Scheduler
from distributed.scheduler import TaskState, WorkerState

from dask_ballast.mapping.scheduler.workers import Workers
from dask_ballast.mapping.strategies.omega import Omega, Piece
from dask_ballast.monitor.messages import COPIES_ANNOTATION, EVENT_TOPIC, PIECE_ANNOTATION, PIN_ANNOTATION
from dask_ballast.store.enums import EventKind
from dask_ballast.store.units import counted, size


class Balancer:
    def __init__(
        self, scheduler: Scheduler, workers: Workers, dispatch: Callable[[TaskState, WorkerState, str], None]
    ) -> None:
        self._scheduler = scheduler
        self._workers = workers
        self._dispatch = dispatch
        # By the name that a scan's tasks share.
        self._scans: dict[str, Omega] = {}
        self._assigned: dict[TaskState, str] = {}
        self._owners: dict[str, WorkerState | None] = {}
        # Lost copies. Reading the source again would slow the scan, so they wait while another copy lives.
        self._spare: set[TaskState] = set()
        self._deal_scheduled = False

    def claims(self, state: TaskState) -> bool:
        task_annotations = state.annotations
        return bool(task_annotations) and (PIECE_ANNOTATION in task_annotations or self._is_spare(state))  # type: ignore[operator]

    def hold(self, state: TaskState) -> None:
        assert state.annotations
        if PIECE_ANNOTATION not in state.annotations:
            self._spare.add(state)
            return
        copies, piece_bytes, balancing, bytes_per_second = state.annotations[PIECE_ANNOTATION]
        if state.group.name not in self._scans:
            self._scans[state.group.name] = Omega(self._holders, balancing, bytes_per_second)
        scan, piece = self._scans[state.group.name], Piece(state.key, tuple(copies), piece_bytes)
        if state in self._assigned:
            scan.orphan(piece, self._assigned.pop(state))
        else:
            scan.add(piece, owner := state.annotations[PIN_ANNOTATION])
            self._owners.setdefault(owner, self._workers.states.get(owner))
        if not self._deal_scheduled:
            # Deferred until the whole graph has arrived.
            self._deal_scheduled = True
            self._scheduler.loop.add_callback(self.deal, "ballast-balancer")

    def finished(self, state: TaskState, spans: Any) -> None:
        if (scan := self._scans.get(state.group.name)) and state in self._assigned:
            copies, worker = (state.annotations or {})[PIECE_ANNOTATION][0], self._assigned[state]
            if worker in self._holders(tuple(copies)):  # otherwise the time includes a transfer
                scan.scanned(worker, sum(span["stop"] - span["start"] for span in spans if span["action"] == "compute"))

    def forget(self, state: TaskState) -> None:
        self._assigned.pop(state, None)
        self._spare.discard(state)

    def close(self) -> None:
        self._scans.clear()
        self._spare.clear()

    def deal(self, stimulus_id: str) -> None:
        self._deal_scheduled = False
        if not (self._scans or self._spare):
            return
        scheduler, workers = self._scheduler, self._workers
        if needed := [state for state in self._spare if not self._is_spare(state)]:
            self._spare.difference_update(needed)
            scheduler.transitions({state.key: "released" for state in needed if state.state == "queued"}, stimulus_id)
        self._scans = {name: scan for name, scan in self._scans.items() if name in scheduler.task_groups}
        workers.current()
        departed = [
            name for name, state in self._owners.items() if state is None or workers.states.get(name) is not state
        ]
        for name in departed:
            del self._owners[name]
            for scan in self._scans.values():
                scan.lost(name)
        for scan in list(self._scans.values()):
            for piece, name in scan.deal(workers.current()):
                if (state := scheduler.tasks.get(piece.key)) and state.state == "queued":  # type: ignore[call-overload]
                    self._assigned[state], self._owners[name] = name, workers.states[name]
                    self._dispatch(state, workers.states[name], stimulus_id)
                    workers.current()
            self._report(scan)

    def recall_from_paused(self) -> None:
        """Release the pieces assigned to paused workers, which would not start them."""
        stuck = [
            state.key
            for state, name in self._assigned.items()
            if state.processing_on
            and state.processing_on not in self._scheduler.running
            and state.group.name in self._scans
            and self._scans[state.group.name].balancing
        ]
        if stuck:
            self._scheduler.transitions(dict.fromkeys(stuck, "released"), "ballast-balancer")

    def _report(self, scan: Omega) -> None:
        for giver, taker, pieces, moved_bytes, giver_lost in scan.hand_overs:
            source = f"fetching {size(moved_bytes)}" if moved_bytes else "from its own copy"
            detail = f"took {counted(pieces, 'piece')} of {giver}{', which failed' * giver_lost}, {source}"
            facts = {"from": giver, "pieces": pieces, "moved_bytes": moved_bytes}
            event = {"worker": taker, "kind": EventKind.HAND_OVER, "detail": detail, "facts": facts}
            self._scheduler.log_event(EVENT_TOPIC, event)
        scan.hand_overs.clear()

    def _holders(self, copies: Hashable) -> list[str]:
        if not copies:  # on shared storage
            return list(self._workers.states)
        states = map(self._scheduler.tasks.get, copies)  # type: ignore[call-overload]
        return [str(worker.name) for state in states if state for worker in state.who_has or ()]

    def _is_spare(self, state: TaskState) -> bool:
        copies = (state.annotations or {}).get(COPIES_ANNOTATION)
        # Only a task that has had a result has a size.
        return bool(copies) and state.nbytes >= 0 and bool(self._holders(copies))

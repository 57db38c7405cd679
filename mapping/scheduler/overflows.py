"""Warns the clients whose tasks overflow, once for each line of their code."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from distributed import Scheduler
from distributed.protocol import pickle
from distributed.scheduler import TaskState, WorkerState

from dask_ballast.monitor.messages import EVENT_TOPIC, RECORDER_PLUGIN, Spot
from dask_ballast.store.enums import EventKind
from dask_ballast.store.units import size


class OverflowWarnings:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._warned: defaultdict[str, set[str]] = defaultdict(set)

    def forget(self, client: str) -> None:
        self._warned.pop(client, None)

    def overflowed(self, worker: WorkerState, key: Any, overflow_bytes: int, spots: Sequence[Any]) -> None:
        if (task := self._scheduler.tasks.get(key)) is None:
            return
        at = line_of(self._scheduler, key, Spot(*spots[0]) if spots else None)
        names = {at or task.prefix.name, str(key)}
        clients = [client for client in _wanted_by(task) if names.isdisjoint(self._warned[client])]
        if not clients:
            return
        detail = f"overflowed {size(overflow_bytes)} to disk"
        text = (
            f"Ballast: {f'{at} (task {key})' if at else f'task {key}'} did not fit in the "
            f"{size(worker.memory_limit)} of worker {worker.name}, and {detail}. "
            "It goes on, more slowly; smaller tasks or larger workers would avoid that."
        )
        for client in clients:
            self._warned[client] |= names
            # As distributed.warn does, but to this client alone.
            event = (time.time(), {"message": pickle.dumps(text)})
            self._scheduler.client_send(client, {"op": "event", "topic": "warn", "event": event})
        facts = {"overflow_bytes": overflow_bytes, "at": at}
        entry = {"worker": str(worker.name), "kind": EventKind.OVERFLOWED, "task": str(key), "detail": detail}
        self._scheduler.log_event(EVENT_TOPIC, entry | {"facts": facts})


def line_of(scheduler: Scheduler, key: Any, spot: Spot | None) -> str | None:
    """The user's line inside the task or, if a recording knows it, the one that made the task."""
    # Prefer a client's recording, which knows more lines than the site's. Its plugin name sorts first.
    if names := sorted(name for name in scheduler.plugins if name.startswith(RECORDER_PLUGIN)):
        recorder = scheduler.plugins[names[0]]
        return recorder.line_of(key, spot)  # type: ignore[attr-defined, no-any-return]
    return spot.at if spot else None


def _wanted_by(task: TaskState) -> set[str]:
    """The clients that want the task or, if none does, its nearest wanted dependent along one path."""
    while not task.who_wants and task.dependents:
        task = next(iter(task.waiters or task.dependents))
    return {client.client_key for client in task.who_wants or ()}

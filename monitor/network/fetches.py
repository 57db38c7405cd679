"""Charges each transfer between workers to the first task that uses its results."""

from __future__ import annotations

import time
from typing import Any
from weakref import WeakKeyDictionary

from distributed import Worker

from dask_ballast.monitor.network.wire import received_in_context
from dask_ballast.monitor.patches import Patches


class Fetches:
    def __init__(self, worker: Worker, patches: Patches) -> None:
        self._worker = worker
        # For each fetched result that no task has used yet: its bytes on the wire, and the fetch's start and stop.
        self._unused: WeakKeyDictionary[Any, tuple[int, float, float]] = WeakKeyDictionary()
        self._counted_until = 0.0
        patches.wrap(worker, "gather_dep", self._gather)

    async def _gather(self, gather: Any, *args: Any, **options: Any) -> Any:
        received_in_context.set(received := dict[object, int]())
        start = time.monotonic()
        event = await gather(*args, **options)
        tasks = self._worker.state.tasks
        sizes = {tasks[key]: max(1, tasks[key].nbytes or 0) for key in getattr(event, "data", ()) if key in tasks}
        # Dask's size estimates serve only to divide the bytes on the wire among the message's results.
        scale = max(received.values()) / sum(sizes.values()) if received and sizes else 1
        for task, size in sizes.items():
            self._unused[task] = round(size * scale), start, time.monotonic()
        return event

    def charge(self, task: Any) -> tuple[int, float]:
        """The bytes and seconds of fetching its inputs. Transfers that overlap count once."""
        fetches = [self._unused.pop(dep) for dep in task.dependencies if dep in self._unused] if self._unused else []
        seconds = 0.0
        for _, start, stop in sorted(fetches, key=lambda fetch: fetch[1]):
            seconds += max(0.0, stop - max(start, self._counted_until))
            self._counted_until = max(self._counted_until, stop)
        return sum([size for size, _, _ in fetches]), seconds

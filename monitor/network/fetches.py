"""Charges each transfer between workers to the first task that uses its results."""

from __future__ import annotations

import time
from collections.abc import Collection
from itertools import islice
from typing import Any, NamedTuple

from distributed import Worker

from dask_ballast.monitor.bounded import keep_newest
from dask_ballast.monitor.network.wire import received_in_context
from dask_ballast.monitor.patches import Patches

# Up to this many unused results are checked, as each task starts, for whether their task has left.
_MOST_CHECKED = 256


class _Fetch(NamedTuple):
    wire_bytes: int
    start: float
    stop: float
    # Of the task for which it was made.
    prefix: str | None


class Fetches:
    def __init__(self, worker: Worker, patches: Patches) -> None:
        self._worker = worker
        # By the key of each fetched result that no task has used yet.
        self._unused: dict[Any, _Fetch] = {}
        # By prefix, the bytes that were fetched for tasks that were then stolen or cancelled.
        self._wasted_bytes: dict[str, int] = {}
        self._counted_until = 0.0
        patches.wrap(worker, "gather_dep", self._gather)

    async def _gather(self, gather: Any, peer: str, keys: Collection[Any], *args: Any, **options: Any) -> Any:
        received_in_context.set(received := dict[object, int]())
        start, tasks = time.monotonic(), self._worker.state.tasks
        prefixes = {key: waiter.prefix for key in keys if key in tasks for waiter in islice(tasks[key].waiters, 1)}
        event = await gather(peer, keys, *args, **options)
        sizes = {key: max(1, tasks[key].nbytes or 0) for key in getattr(event, "data", ()) if key in tasks}
        # Dask's size estimates serve only to divide the bytes on the wire among the message's results.
        scale = max(received.values()) / sum(sizes.values()) if received and sizes else 1
        for key, size in sizes.items():
            if key in self._unused:
                self._waste(key)
            self._unused[key] = _Fetch(round(size * scale), start, time.monotonic(), prefixes.get(key))
        return event

    def charge(self, task: Any) -> tuple[int, float]:
        """The bytes and seconds of fetching its inputs. Transfers that overlap count once.

        Bytes that were fetched in vain for others of its kind are added, so that its line has all its traffic.
        """
        unused, tasks = self._unused, self._worker.state.tasks
        if not unused and task.prefix not in self._wasted_bytes:
            return 0, 0.0
        fetches = [unused.pop(dep.key) for dep in task.dependencies if dep.key in unused]
        for key in [key for key in islice(unused, _MOST_CHECKED) if key not in tasks or not tasks[key].waiters]:
            self._waste(key)
        seconds = 0.0
        for fetch in sorted(fetches, key=lambda fetch: fetch.start):
            seconds += max(0.0, fetch.stop - max(fetch.start, self._counted_until))
            self._counted_until = max(self._counted_until, fetch.stop)
        return sum([fetch.wire_bytes for fetch in fetches]) + self._wasted_bytes.pop(task.prefix, 0), seconds

    def _waste(self, key: Any) -> None:
        wire_bytes, _, _, prefix = self._unused.pop(key)
        if prefix:
            self._wasted_bytes[prefix] = self._wasted_bytes.get(prefix, 0) + wire_bytes
            keep_newest(self._wasted_bytes)

"""Calls the workers of a ``WorkerGroup`` by RPC, which avoids the scheduler's 20 ms or more for a round of tasks.

Nothing is retried or rebuilt here. Every failure raises ``RoundBroken``, and the caller repeats the work as tasks.
"""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from distributed import Client, Worker
from distributed.comm import Comm
from distributed.protocol.serialize import ToPickle

from dask_ballast.monitor.tasks.task_probe import TaskProbe
from dask_ballast.workloads.supersteps.exchange import run_part
from dask_ballast.workloads.supersteps.link import Roster
from dask_ballast.workloads.supersteps.parts import Mapping, at_home
from dask_ballast.workloads.supersteps.post import RoundBroken, inboxes_of
from dask_ballast.workloads.workload import StepTimer

_HANDLER = "ballast_direct"
# How often a waiting client checks that the workers are still there, and how long they have for their first answer.
_POLL_SECONDS, _REACH_SECONDS = 0.2, 3.0


class DirectGroup:
    def __init__(self, client: Client, roster: Roster, keys: Sequence[Sequence[Any]]) -> None:
        """``keys`` are those of each part's inputs."""
        self._client, self._keys, self.addresses = client, keys, roster.addresses
        self._roster = replace(roster, chosen=Mapping(at_home(len(roster.names)), pinned=True))
        client.run(_add_handler, workers=self.addresses)
        # A firewall may let the client reach only the scheduler.
        self._reachable = False
        with suppress(RoundBroken, TimeoutError):
            self._reachable = bool(client.sync(self._ask, (None, _count, ()), callback_timeout=_REACH_SECONDS))

    def call(self, function: Callable[..., Any], *args: Any) -> list[Any]:
        """``function(*that part's inputs, *args)`` on each worker's event loop, so it must be quick."""
        return self._request(None, function, args)

    def run(self, name: str, function: Callable[..., Any], *args: Any, timer: StepTimer | None = None) -> list[Any]:
        """As ``WorkerGroup.run``. Workers whose tasks are measured refuse, since the work would go unrecorded."""
        return self._request((secrets.token_hex(8), self._roster), function, args)

    def _request(self, *request: Any) -> list[Any]:
        if not self._reachable:
            raise RoundBroken("the client cannot reach the workers")
        return list(self._client.sync(self._ask, request))

    async def _ask(self, request: tuple[Any, ...]) -> list[Any]:
        scheduler: Any = self._client.scheduler
        calls = [asyncio.create_task(self._ask_one(rank, request)) for rank in range(len(self.addresses))]
        try:
            while (await asyncio.wait(calls, timeout=_POLL_SECONDS, return_when=asyncio.FIRST_EXCEPTION))[1]:
                # Dask would retry the connection to a dead worker for half a minute.
                failed = any(call.done() and call.exception() for call in calls)
                if failed or not set(self.addresses) <= set(await scheduler.ncores()):
                    raise RoundBroken("a worker has failed or left")
            return await asyncio.gather(*calls)
        finally:
            for call in calls:
                call.cancel()  # this closes its connection, which stops the part

    async def _ask_one(self, rank: int, request: tuple[Any, ...]) -> Any:
        handler = getattr(self._client.rpc(self.addresses[rank]), _HANDLER)
        with suppress(OSError):
            if reply := await handler(rank=rank, request=ToPickle((self._keys[rank], *request))):
                return reply["value"]
        raise RoundBroken(f"{self.addresses[rank]} gave no answer")


def _count(*inputs: object) -> int:
    return len(inputs)


def _add_handler(dask_worker: Worker) -> None:
    async def handle(comm: Comm, rank: int, request: tuple[Any, ...]) -> dict[str, Any] | None:
        keys, round_, function, args = request
        with suppress(Exception):  # the tasks that repeat the work raise it again, if it is not a lost input
            inputs = [dask_worker.data[key] for key in keys]
            if round_ is None:
                return {"value": ToPickle(function(*inputs, *args))}
            if TaskProbe.name not in dask_worker.plugins:
                part: tuple[Any, ...] = (dask_worker, comm.closed, rank, *round_, function, *inputs, *args)
                return {"value": ToPickle((await asyncio.to_thread(run_part, *part))[0])}
        return None

    inboxes_of(dask_worker)
    dask_worker.handlers[_HANDLER] = handle

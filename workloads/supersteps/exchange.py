"""Runs supersteps inside one long task on each worker. Messages between the tasks are the barrier.

Each task is a *part*, and the tasks of all homes together are a *round*. The scheduler does not see the supersteps.

    group = WorkerGroup(client, names, [(s,) for s in shards])       # when loading; futures that each part reads
    totals = group.run("sum", add_up, 10, timer=timer)               # each part's return value

    def add_up(link, shard, steps):                                  # on every worker
        for _ in range(steps):
            got = link.swap([piece_for(to) for to in range(link.size)])
            link.end_step(items=len(got))                            # a row of ``run.steps``
        return total

``Link`` has the rest: ``send``, ``receive`` and ``poll`` for parts that go at their own pace, ``gather``,
``broadcast``, the streaming ``exchange``, and ``map_buckets`` to ask the strategy. A name that is listed twice
gets two parts, each with a thread, which is how to run a broker beside a server.

When a worker is lost, all parts stop within a moment, Dask rebuilds the lost inputs,
and the round runs again from its start. So a part must not change its inputs, and a round is the most work that
a death can cost. A round costs the scheduler as much as any few tasks, about 20 ms. Any other error of a part is
raised by ``run``.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import dask
import numpy as np
from distributed import Client, Future, KilledWorker, Worker, get_worker, secede

from dask_ballast.mapping.guard.worker_memory import give_back
from dask_ballast.mapping.strategies.strategy import BUCKETS, Demand
from dask_ballast.monitor.memory.cgroups import host_memory_bytes
from dask_ballast.workloads import upkeep
from dask_ballast.workloads.supersteps.link import Link, Roster, StepLog
from dask_ballast.workloads.supersteps.parts import Mapping
from dask_ballast.workloads.supersteps.post import RoundBroken, Sender, inboxes_of
from dask_ballast.workloads.supersteps.submitting import Superstep, map_buckets
from dask_ballast.workloads.workload import StepTimer

# How often the client checks that the workers are still there.
_POLL_SECONDS = 0.2
# The delays after a failed part at which its worker returns freed memory to the OS.
_TRIM_SECONDS = (0.1, 1, 10)


class WorkerGroup:
    """The workers that run a workload's rounds. The placement plugin may be replaced between rounds."""

    def __init__(self, client: Client, homes: Sequence[str], inputs: Sequence[Sequence[Any]]) -> None:
        self._client, self._homes, self._inputs = client, list(homes), inputs
        self._roster: Roster | None = self._locate_parts()
        self._has_table: bool | None = None

    def run(self, name: str, function: Callable[..., Any], *args: Any, timer: StepTimer | None = None) -> list[Any]:
        """``function(link, *that part's inputs, *args)`` on every worker, as tasks called ``name``.

        It is tried as often as Dask tries a task that kills its worker. An argument that is a list is searched for
        futures, so pass long ones as tuples.
        """
        left = dask.config.get("distributed.scheduler.allowed-failures")
        while True:
            try:
                return self._attempt(name, function, *args, timer=timer)
            except RoundBroken as error:
                if not left:
                    raise RoundBroken(f"{name} failed at every attempt; at the last, {error}") from None
                left -= 1

    def _attempt(
        self, name: str, function: Callable[..., Any], *args: Any, timer: StepTimer | None = None
    ) -> list[Any]:
        """As ``run``, without retries."""
        roster, self._roster = self._roster or self._locate_parts(), None
        token, step = secrets.token_hex(8), Superstep(self._client)
        placed = replace(roster, chosen=self._probed_mapping())
        parts = [
            step.add(name, worker, _part, rank, token, placed, function, *inputs, *args)
            for rank, (worker, inputs) in enumerate(zip(roster.names, self._inputs, strict=True))
        ]
        values, step_logs = zip(*self._await(step.submit(parts), roster), strict=True)
        self._roster = roster
        if timer:
            _record(timer, roster.names, step_logs)
        return list(values)

    def locations(self) -> tuple[Roster, list[list[Any]]]:
        """The parts' workers, and the keys of each part's inputs."""
        self._roster = self._roster or self._locate_parts()
        return self._roster, [[future.key for future in inputs] for inputs in self._inputs]

    def _locate_parts(self) -> Roster:
        """Wait until each home's inputs exist, and return the workers that hold them."""
        step = Superstep(self._client)
        calls = [
            step.add("muster", home, _worker_info, *inputs)
            for home, inputs in zip(self._homes, self._inputs, strict=True)
        ]
        names, addresses, limits = map(list, zip(*self._client.gather(step.submit(calls)), strict=True))
        return Roster(self._homes, names, addresses, limits)

    def _probed_mapping(self) -> Mapping | None:
        """A table for a strategy that gives none, else None.

        Once a round, the strategy places a probe task for each home, whose input is on that home. The home's buckets
        all go to the worker that it chooses.
        """
        homes = list(dict.fromkeys(self._homes))
        if self._has_table is None:
            self._has_table = map_buckets(self._client, homes, Demand(dict.fromkeys(homes, 0), 0)).pinned
        if self._has_table:
            return None
        step = Superstep(self._client)
        calls = [step.add("choose", None, _worker_info, step.add("home", home, _worker_info)) for home in homes]
        chosen = [name for name, *_ in self._client.gather(step.submit(calls))]
        numbers = [homes.index(name) if name in homes else own for own, name in enumerate(chosen)]
        return Mapping(np.repeat(np.array(numbers, np.uint16)[:, None], BUCKETS, axis=1), pinned=True)

    def _await(self, futures: list[Future[Any]], roster: Roster) -> list[Any]:
        """Gather the parts' results, and cancel all parts if one fails or a worker is lost.

        Parts do not monitor each other. They stop when their tasks are cancelled, here or by the client closing.
        """
        client = self._client

        async def gather() -> list[Any]:
            return list(await client.gather(futures, asynchronous=True))

        outcome = asyncio.run_coroutine_threadsafe(gather(), client.loop.asyncio_loop)  # type: ignore[union-attr]
        try:
            while not concurrent.futures.wait([outcome], _POLL_SECONDS).done:
                present = client.nthreads()
                for name, address in zip(roster.names, roster.addresses, strict=True):
                    if address not in present:
                        raise RoundBroken(f"worker {name} died or left")
            return outcome.result()
        except BaseException as error:
            with suppress(Exception):
                client.cancel(futures)  # which also ends the gathering
            if isinstance(error, KilledWorker):
                raise RoundBroken(f"worker {error.last_worker.name} died") from None
            raise


def _worker_info(*inputs: Any) -> tuple[str, str, int]:
    worker = get_worker()
    inboxes_of(worker).sweep()
    return str(worker.name), worker.address, worker.memory_manager.memory_limit or host_memory_bytes()


def _part(rank: int, token: str, roster: Roster, *call: Any) -> tuple[Any, list[StepLog]]:
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    if roster.addresses.count(worker.address) > 1:
        secede()  # otherwise it would hold the thread that another part on this worker needs
    return run_part(worker, lambda: task.state not in ("executing", "long-running"), rank, token, roster, *call)


def run_part(
    worker: Worker, is_cancelled: Callable[[], bool], rank: int, token: str, roster: Roster, function: Any, *args: Any
) -> tuple[Any, list[StepLog]]:
    """In a thread of ``worker``. Returns the function's value, and the log of its supersteps."""
    if worker.address != roster.addresses[rank]:
        raise RoundBroken(f"worker {roster.names[rank]} died or left")
    inboxes = inboxes_of(worker)
    inbox = inboxes.open((token, rank))
    link = Link(worker, is_cancelled, Sender(worker, token, roster.addresses, inbox), rank, roster, inbox)
    upkeep.paced.itself, failed = True, True
    try:
        with upkeep.freed_memory_reused(roster.limits[rank]):
            value, failed = function(link, *args), False
        return value, link.step_logs
    finally:
        link.close(abandon=failed)
        inboxes.close((token, rank))
        # The exception and unsent messages hold memory until Dask drops the task.
        for seconds in _TRIM_SECONDS if failed else ():
            worker.loop.add_callback(worker.loop.call_later, seconds, give_back)


def _record(timer: StepTimer, names: list[str], step_logs: Sequence[list[StepLog]]) -> None:
    """Record the parts' logs as supersteps of the run."""
    for number in range(max(map(len, step_logs))):
        with timer() as record:
            for name, part_logs in zip(names, step_logs, strict=True):
                for log in part_logs[number : number + 1]:
                    start, stop, compute, transfer = record.timed.get(name, (log.start, log.stop, 0.0, 0.0))
                    seconds = compute + log.compute_seconds, transfer + log.transfer_seconds
                    record.timed[name] = (min(start, log.start), max(stop, log.stop), *seconds)
                    record.items[name] += log.items
                    record.work[name] += log.work
                    sums = {key: record.outline[key] + log.outline[key] for key in log.outline if key in record.outline}
                    record.outline = {**record.outline, **log.outline, **sums}

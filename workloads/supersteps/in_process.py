"""Runs a round on threads of this process, to precompile kernels and for tests that need no cluster."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from types import SimpleNamespace
from typing import Any

from dask_ballast.mapping.strategies.strategy import Demand
from dask_ballast.workloads.supersteps.link import Link, Roster
from dask_ballast.workloads.supersteps.parts import Mapping
from dask_ballast.workloads.supersteps.post import Envelope, Inbox, RoundBroken


def run_in_process(
    function: Callable[..., Any],
    inputs: Sequence[Sequence[Any]],
    *args: Any,
    tables: Callable[[], Any],
    limit_bytes: int = 2**30,
) -> list[Any]:
    """As ``WorkerGroup.run``. ``tables()`` stands in for the strategy's table."""
    names = [str(rank) for rank in range(len(inputs))]
    roster, inboxes = Roster(names, names, names, [limit_bytes] * len(names)), [SimpleQueue[Any]() for _ in names]

    def part(rank: int) -> Any:
        try:
            return function(_LocalLink(rank, roster, inboxes, tables), *inputs[rank], *args)
        except BaseException:
            for inbox in inboxes:
                inbox.put(RoundBroken("another part failed"))
            raise

    with ThreadPoolExecutor(len(names)) as threads:
        outcomes = [threads.submit(part, rank) for rank in range(len(names))]
    for outcome in outcomes:
        if (error := outcome.exception()) and not isinstance(error, RoundBroken):
            raise error
    return [outcome.result() for outcome in outcomes]


class _LocalLink(Link):
    def __init__(self, rank: int, roster: Roster, inboxes: list[Inbox], tables: Callable[[], Any]) -> None:
        def send(envelopes: list[tuple[int, Envelope]]) -> None:
            for to, envelope in envelopes:
                inboxes[to].put(envelope)

        worker: Any = SimpleNamespace(id="", scheduler_delay=0.0, latency=0.0)
        sender: Any = SimpleNamespace(send=send, flush=lambda: None)
        super().__init__(worker, lambda: False, sender, rank, roster, inboxes[rank])
        self._tables = tables

    def check(self) -> None:
        pass

    def map_buckets(self, demand: Demand) -> Mapping:
        return Mapping(self._tables(), pinned=True)

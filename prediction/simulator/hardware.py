"""Hosts: the cores that their processes share, and the links between them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from dask_ballast.prediction.simulator.clock import Call, Clock, Shared, Spend, after_all
from dask_ballast.prediction.simulator.costs import Costs
from dask_ballast.store.schema import Shape

# The request and the headers of one transfer.
_MESSAGE_BYTES = 500


@dataclass(frozen=True)
class Hardware:
    shape: Shape
    # The speed of each host's link. Without one, the workers, the scheduler and the client are on one host.
    link_bytes_per_second: float | None = None
    # The cores of a host. Without a number, every thread has a core, and with a link, every worker has a host.
    cores: int | None = None

    @property
    def names(self) -> list[str]:
        return [f"w{at}" for at in range(len(self.shape))]


class Host(NamedTuple):
    number: int
    # Those that its workers' own upkeep leaves.
    cores: float
    compute: Spend
    send: Spend
    receive: Spend


class Network:
    def __init__(self, hardware: Hardware, costs: Costs, clock: Clock) -> None:
        self._speed, self._costs = hardware.link_bytes_per_second, costs
        self.sent_bytes = 0
        self.hosts: list[Host] = []
        cores = hardware.cores or float("inf")
        for number, count in enumerate(_workers_per_host(hardware)):
            free = max(cores / 4, cores - count * costs.idle_seconds)
            compute: Spend = Shared(clock, free).spend if hardware.cores else clock.after
            self.hosts += [Host(number, free, compute, Shared(clock, 1).spend, Shared(clock, 1).spend)] * count
        self.scheduler_compute: Spend = clock.after if self._speed else self.hosts[0].compute

    def carry(self, source: Host, target: Host, size: int, extra_seconds: float, then: Call, *args: Any) -> None:
        """Both processes work on a transfer, and between hosts it shares both links with the others."""
        self.sent_bytes += size + _MESSAGE_BYTES
        seconds = self._costs.fetch_seconds + size * self._costs.byte_seconds
        parts = [(source.compute, seconds / 2 + extra_seconds), (target.compute, seconds)]
        if self._speed and source is not target:
            parts += [(source.send, size / self._speed), (target.receive, size / self._speed)]
        one = after_all(len(parts), then, *args)
        for spend, part_seconds in parts:
            spend(part_seconds, one)


def _workers_per_host(hardware: Hardware) -> list[int]:
    if hardware.link_bytes_per_second is None:
        return [len(hardware.shape)]
    counts, free = [], 0
    for worker in hardware.shape:
        if worker.threads > free:
            counts.append(0)
            free = hardware.cores or 0
        counts[-1] += 1
        free -= worker.threads
    return counts

"""Runs the servers in rounds, lets queries in as they arrive, and times their answers."""

from __future__ import annotations

import itertools
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from distributed import Client, Worker

from dask_ballast.workloads.supersteps.compiled import Array
from dask_ballast.workloads.supersteps.direct import DirectGroup
from dask_ballast.workloads.supersteps.exchange import WorkerGroup
from dask_ballast.workloads.supersteps.link import Link
from dask_ballast.workloads.text.lexicon import Lexicon
from dask_ballast.workloads.text.server import Report, Rules, Server
from dask_ballast.workloads.text.shard import Shard
from dask_ballast.workloads.text.steps import BROKER, ROUND, StepCommand, batch_end, rounds, step_command, step_demand
from dask_ballast.workloads.workload import StepTimer


@dataclass(frozen=True)
class Served:
    # For each superstep: every worker's report, and the seconds from the start to its end, by the broker's clock.
    reports: list[Sequence[Report]]
    ends: list[float]
    seconds: float


class Stream:
    """A round's queries, joined into one string to pass the scheduler quickly. Each ranker slices out its own."""

    def __init__(self, queries: range, texts: Sequence[str], arrivals: Array, batch_size: int) -> None:
        self.queries, self.batch_size = queries, batch_size
        own = texts[queries.start : queries.stop]
        self._text, self._starts = "".join(own), np.append(0, np.fromiter(map(len, own), np.int64, len(own)).cumsum())
        self._arrivals = arrivals[queries.start : queries.stop]

    def texts(self, first: int, last: int) -> list[str]:
        starts = self._starts[first - self.queries.start : last - self.queries.start + 1].tolist()
        return [self._text[start:stop] for start, stop in itertools.pairwise(starts)]

    def arrival(self, query: int) -> float:
        return float(self._arrivals[query - self.queries.start])

    def batch(self, taken: int, now: float) -> range:
        first = self.queries.start
        return range(taken, first + batch_end(self._arrivals, taken - first, self.batch_size, now))


def serve_all(
    group: WorkerGroup | DirectGroup,
    rules: Rules,
    texts: Sequence[str],
    arrivals: Array,
    batch_size: int,
    clock_offset: float,
    timer: StepTimer,
) -> Served:
    """Answer all queries. ``clock_offset`` is the broker's clock minus the client's, in seconds."""
    began, origin = time.perf_counter(), time.time() + clock_offset
    reports: list[Sequence[Report]] = []
    ends: list[float] = []
    for queries in rounds(arrivals, batch_size, rules.top):
        parts = group.run(ROUND, serve, rules, Stream(queries, texts, arrivals, batch_size), origin, timer=timer)
        reports += zip(*(part_reports for part_reports, _ in parts), strict=True)
        ends += parts[BROKER][1]
    return Served(reports, ends, time.perf_counter() - began)


def clock_offset_of(client: Client, name: str) -> float:
    """The named worker's clock minus this process's, or 0 if the difference is within one round trip."""
    before = time.time()
    theirs = dict(client.run(_clock).values()).get(name, before)
    return float(theirs - min(max(before, theirs), time.time()))


def _clock(dask_worker: Worker) -> tuple[str, float]:
    return str(dask_worker.name), time.time()


def serve(
    link: Link, shard: Shard, lexicon: Lexicon, rules: Rules, stream: Stream, origin: float
) -> tuple[list[Report], list[float]]:
    """One worker's part in a round. ``origin`` is the time from which arrivals count, on the broker's clock."""
    server, reports, ends = Server(link.rank, shard, lexicon, rules), [], []
    command = StepCommand(np.array([stream.queries.start]), None)
    while (taken := int(command.cuts[-1])) < stream.queries.stop or server.has_batches:
        if taken < stream.queries.stop:
            command = link.broadcast(
                _next_command(link, server, stream, taken, origin) if link.rank == BROKER else None, BROKER
            )
            if not server.has_batches:
                link.begin_step()
        else:
            command = StepCommand(command.cuts[-1:], command.table)
        server.merge()
        server.search(() if command.table is None else link.swap(server.offload(command.table)))
        server.plan(command.cuts, stream.texts)
        reports.append(report := server.receive(link.swap(server.post())))
        ends.append(time.time() - origin)
        link.end_step(report.queries, report.postings)
    return reports, ends


def _next_command(link: Link, server: Server, stream: Stream, taken: int, origin: float) -> StepCommand:
    while not server.has_batches and (early := origin + stream.arrival(taken) - time.time()) > 0:
        link.poll("nothing", early)  # a sleep that is interrupted if the round is cancelled
    top = server.rules.top
    mapping = link.map_buckets(step_demand(link.roster.homes, min(stream.batch_size, len(stream.queries)), top))
    return step_command(stream.batch(taken, time.time() - origin), server.loads, mapping.table, top)

"""What a worker does in a superstep: pre-rank new queries, relay candidates, and merge as a ranker."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from dask_ballast.workloads.supersteps.compiled import Array, first_of_each
from dask_ballast.workloads.text import kernels
from dask_ballast.workloads.text.kernels import QUERY, START, STOP
from dask_ballast.workloads.text.messages import Hits, Message, Packets, Plan
from dask_ballast.workloads.text.shard import Shard


@dataclass(frozen=True)
class Rules:
    workers: int
    top: int
    # "whole": every score is complete where it is made. "relay": candidates go round the lists' holders.
    # "truncated": each worker sends its own best, and the ranker adds them up.
    scoring: Literal["whole", "relay", "truncated"]


@dataclass(frozen=True)
class Job:
    """One home's work on some queries, which may be done on another worker."""

    home: int
    shard: Shard
    plans: dict[int, Plan]
    # The batch that enters in this superstep.
    entering: int | None
    packets: list[tuple[int, Packets]]

    def __sizeof__(self) -> int:
        return self.shard.__sizeof__() + sum(packets.__sizeof__() for _, packets in self.packets)


@dataclass
class Report:
    answers: list[Hits] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    queries: int = 0
    postings: int = 0
    sent_bytes: list[int] = field(default_factory=list)
    # Of the jobs that came from other homes, by home.
    fetched_bytes: dict[int, int] = field(default_factory=dict)
    clock: Callable[[], float] = time.perf_counter

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        began = self.clock()
        yield
        self.seconds[name] += self.clock() - began


def job_at_home(home: int, shard: Shard, plans: dict[int, Plan], entering: int | None, inbox: list[Message]) -> Job:
    packets = [
        (batch, part.of_queries(plans[batch].queries))
        for message in inbox
        for batch, part in message.packets
        if batch in plans
    ]
    return Job(home, shard, plans, entering, packets)


def job_to_go(home: int, shard: Shard, plans: dict[int, Plan], entering: int | None, inbox: list[Message]) -> Job:
    """With only the lists that its queries need."""
    return job_at_home(
        home, shard.subset(np.concatenate([plan.terms for plan in plans.values()])), plans, entering, inbox
    )


def serve(
    rules: Rules,
    own: int,
    shard: Shard | None,
    plans: dict[int, Plan],
    entering: int | None,
    inbox: list[Message],
    fetched: list[Job],
    due: set[int],
) -> list[Message | Report]:
    """A message for each worker, then the report for the broker."""
    report, outbox = Report(), [Message() for _ in range(rules.workers)]
    report.fetched_bytes = {job.home: job.__sizeof__() for job in fetched}
    with report.phase("read"):
        jobs = fetched if shard is None else [job_at_home(own, shard, plans, entering, inbox), *fetched]
    for job in jobs:
        _work(rules, job, outbox, report)
    with report.phase("merge"):
        arrived = [part for message in inbox for part in message.hits]
        outbox[own].hits += [(batch, hits) for batch, hits in arrived if batch not in due]
        ready = Hits.joined([hits for batch, hits in arrived if batch in due])
        report.answers.append(best_per_query(ready, rules.top, add=rules.scoring == "truncated"))
    report.sent_bytes = [message.__sizeof__() for message in outbox]
    return [*outbox, report]


def _work(rules: Rules, job: Job, outbox: list[Message], report: Report) -> None:
    for batch, plan in job.plans.items():
        with report.phase("read"):
            slots = job.shard.slots(plan.terms)
        found, onward = [], []
        if batch == job.entering:
            report.queries += len(plan.queries)
            hits, thresholds = pre_rank(job.shard, plan, slots, rules, report)
            found.append(hits)
            if rules.scoring == "relay":
                onward.append((_launched(job, plan, slots, thresholds), True))
        onward += [(packets, False) for number, packets in job.packets if number == batch]
        with report.phase("accumulate"):
            for packets, launching in onward:
                for worker, passed in _relay(job, plan, slots, packets, launching, report):
                    if worker >= 0:
                        outbox[worker].packets.append((batch, passed))
                    else:
                        queries = np.repeat(passed.table[:, QUERY], passed.table[:, STOP] - passed.table[:, START])
                        found.append(
                            best_per_query(Hits(queries, passed.documents, passed.scores), rules.top, add=False)
                        )
        with report.phase("sort"):
            hits = Hits.joined(found)
            rankers = plan.rankers[np.searchsorted(plan.queries, hits.queries)]
            for ranker in np.unique(plan.rankers):
                outbox[ranker].hits.append((batch, hits.take(np.flatnonzero(rankers == ranker))))


def pre_rank(shard: Shard, plan: Plan, slots: Array, rules: Rules, report: Report) -> tuple[Hits, Array]:
    """The best documents by this shard's lists alone, and the threshold that they set for each query."""
    # A corpus-wide floor holds only for whole scores.
    floors = np.zeros_like(plan.floors) if rules.scoring == "truncated" else plan.floors
    heaps = _heaps(len(plan.queries), min(rules.top, shard.document_count))
    with report.phase("accumulate"):
        report.postings += kernels.search(shard.lists, plan.indptr, slots, plan.weights, floors, heaps)
    thresholds = np.maximum(np.maximum(floors, 1), heaps[0][:, 0] * (heaps[0].shape[1] == rules.top))
    with report.phase("sort"):
        hits = _ranked(plan.queries, heaps)
    return Hits(hits.queries, hits.documents * shard.stride + shard.offset, hits.scores), thresholds


def _launched(job: Job, plan: Plan, slots: Array, thresholds: Array) -> Packets:
    """A packet for each list here that, with the lists after it, could reach its query's threshold."""
    rows = np.repeat(np.arange(len(plan.queries)), np.diff(plan.indptr))
    sums = np.append(0, np.cumsum(plan.bounds))
    terms = np.flatnonzero((slots >= 0) & (sums[plan.indptr[rows + 1]] - sums[:-1] >= thresholds[rows]))
    rows, indptr = rows[terms], job.shard.indptr
    columns = (plan.queries[rows], terms - plan.indptr[rows], np.full(len(rows), job.home), thresholds[rows])
    table = np.column_stack([*columns, indptr[slots[terms]], indptr[slots[terms] + 1]])
    return Packets(table, job.shard.documents, job.shard.impacts)


def _relay(
    job: Job, plan: Plan, slots: Array, packets: Packets, launching: bool, report: Report
) -> Iterator[tuple[int, Packets]]:
    """The surviving candidates for each next worker; for -1, those whose scores are now whole."""
    table = packets.table.copy()
    table[:, QUERY] = np.searchsorted(plan.queries, table[:, QUERY])
    following, remote = np.empty(len(table), np.int64), np.empty(len(table), np.int64)
    kernels.route(plan.indptr, plan.holders, plan.bounds, table, job.home, (following, remote))
    for worker in np.unique(following):
        if launching and worker < 0:
            continue  # pre-ranking has seen all that these lists can add up to
        chosen = table[following == worker]
        most = int((chosen[:, STOP] - chosen[:, START]).sum())
        report.postings += most
        indptr, documents, scores = (
            np.zeros(len(chosen) + 1, np.int64),
            np.empty(most, np.int32),
            np.empty(most, np.int64),
        )
        queries, bounds = (plan.indptr, slots, plan.weights), remote[following == worker]
        kernels.relay(
            job.shard.lists,
            queries,
            chosen,
            bounds,
            packets.documents,
            packets.scores,
            launching,
            (indptr, documents, scores),
        )
        chosen[:, QUERY], chosen[:, START], chosen[:, STOP] = plan.queries[chosen[:, QUERY]], indptr[:-1], indptr[1:]
        yield int(worker), Packets(chosen[np.diff(indptr) > 0], documents[: indptr[-1]], scores[: indptr[-1]])


def best_per_query(hits: Hits, top: int, add: bool) -> Hits:
    if not len(hits.queries):
        return hits
    if (np.diff(hits.queries) < 0).any():
        hits = hits.take(np.argsort(hits.queries, kind="stable"))
    indptr = np.append(np.flatnonzero(first_of_each(hits.queries)), len(hits.queries))
    heaps = _heaps(len(indptr) - 1, min(top, int(np.diff(indptr).max())))
    kernels.best(indptr, hits.documents, hits.scores, add, np.zeros(hits.documents.max() + 1, np.int64), heaps)
    return _ranked(hits.queries[indptr[:-1]], heaps)


def _heaps(count: int, size: int) -> tuple[Array, Array]:
    return np.zeros((count, size), np.int64), np.zeros((count, size), np.int32)


def _ranked(queries: Array, heaps: tuple[Array, Array]) -> Hits:
    kernels.sort_heaps(*heaps)
    scores, documents = heaps
    filled = scores > 0
    return Hits(np.repeat(queries.astype(np.int32), filled.sum(axis=1)), documents[filled], scores[filled])

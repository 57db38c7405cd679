"""What a worker does in a superstep: merge and plan as a ranker, pre-rank new queries, and relay candidates.

A query's *ranker* is the worker that plans it and merges its hits. ``serving`` transports the messages.
"""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from dask_ballast.mapping.strategies.strategy import BUCKETS
from dask_ballast.workloads.supersteps.compiled import Array
from dask_ballast.workloads.supersteps.hashing import mixed
from dask_ballast.workloads.text.analyzer import Analyzer
from dask_ballast.workloads.text.broker import essential_lists, plan_for, posting_counts
from dask_ballast.workloads.text.lexicon import Lexicon
from dask_ballast.workloads.text.messages import Message, Packets, QueryPlan, ScoredDocuments
from dask_ballast.workloads.text.searching import RANKER, Ring, Scoring, Search, best_per_query
from dask_ballast.workloads.text.shard import Shard
from dask_ballast.workloads.text.steps import BROKER


@dataclass(frozen=True)
class Rules:
    workers: int
    top: int
    scoring: Scoring
    analyzer: Analyzer = field(default_factory=Analyzer)


@dataclass(frozen=True)
class BatchWork:
    """A home's work on one batch: relaying ``packets``, or the first search of the queries if there are none."""

    batch: int
    plan: QueryPlan
    packets: list[Packets]


@dataclass(frozen=True)
class QueryJob:
    """One home's work on some queries, which may be done on another worker."""

    home: int
    shard: Shard
    work: list[BatchWork]

    def __sizeof__(self) -> int:
        parts = [part for work in self.work for part in (work.plan, *work.packets)]
        return self.shard.__sizeof__() + sum(part.__sizeof__() for part in parts)


@dataclass
class Report:
    """One worker's measurements and answers in one superstep."""

    sent_bytes: list[int] = field(default_factory=list)
    # The sizes of the jobs that it offloaded, by receiving worker.
    offloaded_bytes: dict[int, int] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    queries: int = 0
    postings: int = 0
    # The queries that it planned, with the number of their known terms and of the postings in those lists.
    planned: tuple[Array, Array, Array] | None = None
    # The queries that it answered as their ranker.
    answers: list[tuple[range, ScoredDocuments]] = field(default_factory=list)
    clock: Callable[[], float] = time.perf_counter

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        began = self.clock()
        yield
        self.seconds[name] += self.clock() - began


class Server:
    """A superstep is ``merge``, ``offload`` if the table moves work, ``search``, ``plan``, ``post`` and ``receive``."""

    def __init__(self, own: int, shard: Shard, lexicon: Lexicon, rules: Rules) -> None:
        self._own, self._shard, self._lexicon, self.rules = own, shard, lexicon, rules
        # By batch, keyed by its first query: the rankers' query ranges, this home's plan, and this ranker's hits.
        self._cuts: dict[int, Array] = {}
        self._plans: dict[int, QueryPlan] = {}
        self._hits: defaultdict[int, list[ScoredDocuments]] = defaultdict(list)
        self._work: list[BatchWork] = []
        # The batches still being searched, which all workers agree on; and, on the broker, each home's pending
        # postings.
        self.unfinished: set[int] = set()
        self.loads = np.zeros(rules.workers)
        # Reset for each superstep.
        self.report: Report
        self._assigned_postings: Array
        self._outbox: list[Message]
        self._begin()

    @property
    def has_batches(self) -> bool:
        return bool(self._cuts)

    def merge(self) -> None:
        with self.report.phase("merge"):
            for batch in sorted(self._cuts.keys() - self.unfinished):
                hits, cuts = ScoredDocuments.joined(self._hits.pop(batch, [])), self._cuts.pop(batch)
                best = best_per_query(hits, self.rules.top, self.rules.scoring)
                self.report.answers.append((range(*cuts[self._own : self._own + 2]), best))
                self._plans.pop(batch, None)

    def offload(self, table: Array) -> list[QueryJob | None]:
        """For each other worker, the work that the table moves to it, with only the lists that this work needs."""
        shares: defaultdict[int, list[BatchWork]] = defaultdict(list)
        with self.report.phase("read"):
            for work in self._work:
                targets = table[self._own, (mixed(work.plan.queries, salt=5) * BUCKETS).astype(int)]
                for target in np.unique(targets).tolist():
                    plan = work.plan.where(targets == target)
                    packets = [part.of_queries(plan.queries) for part in work.packets]
                    if packets:
                        plan = plan.where(np.isin(plan.queries, np.concatenate([p.queries for p in packets])))
                    if len(plan.queries):
                        shares[target].append(BatchWork(work.batch, plan, packets))
            self._work = shares.pop(self._own, [])
            jobs: list[QueryJob | None] = [None] * self.rules.workers
            for target, target_work in shares.items():
                job = QueryJob(
                    self._own,
                    self._shard.subset(np.concatenate([work.plan.terms for work in target_work])),
                    target_work,
                )
                jobs[target] = job
                self.report.offloaded_bytes[target] = job.__sizeof__()
        return jobs

    def search(self, received_jobs: Sequence[QueryJob | None] = ()) -> None:
        for job in filter(None, (QueryJob(self._own, self._shard, self._work), *received_jobs)):
            for work in job.work:
                self._search(job, work)

    def plan(self, cuts: Array, texts: Callable[[int, int], Sequence[str]]) -> None:
        """Admit a batch, and send this ranker's queries to the holders of their lists."""
        rules, lexicon, batch = self.rules, self._lexicon, int(cuts[0])
        if batch == cuts[-1]:
            return
        with self.report.phase("plan"):
            self._cuts[batch], (first, last) = cuts, cuts[self._own : self._own + 2].tolist()
            plan = plan_for(texts(first, last), first, lexicon, rules.analyzer)
            self.report.planned = plan.queries, np.diff(plan.indptr), posting_counts(plan, lexicon)
            if rules.scoring == "truncated":  # a corpus-wide floor holds only for whole scores
                plan = replace(plan, floors=np.zeros_like(plan.floors))
            read = lexicon.frequencies[plan.terms] * essential_lists(plan, lexicon)
            if rules.scoring == "whole":
                plans, self._assigned_postings = (
                    [plan] * rules.workers,
                    self._assigned_postings + read.sum() / rules.workers,
                )
            else:
                holders = lexicon.holders(plan.terms, rules.workers)
                plans = list(map(plan.where, np.logical_or.reduceat(holders, plan.indptr[:-1]).T))
                self._assigned_postings += np.einsum("t,tw", read / holders.sum(axis=1), holders)
            for message, worker_plan in zip(self._outbox, plans, strict=True):
                if len(worker_plan.queries):
                    message.plans.append((batch, worker_plan))

    def post(self) -> list[Message]:
        """A message for each worker."""
        unfinished = {batch for message in self._outbox for batch, _ in (*message.plans, *message.packets)}
        for worker, message in enumerate(self._outbox):
            message.unfinished = unfinished
            self.report.sent_bytes[worker] += message.__sizeof__()
        self._outbox[BROKER].loads = self._assigned_postings.tolist()
        return self._outbox

    def receive(self, inbox: list[Message]) -> Report:
        """Ends the superstep. The messages come in the order of their senders."""
        self.unfinished = set().union(*(message.unfinished for message in inbox))
        self.loads = np.sum([message.loads for message in inbox], axis=0)
        plans: defaultdict[int, list[QueryPlan]] = defaultdict(list)
        packets: defaultdict[int, list[Packets]] = defaultdict(list)
        for message in inbox:
            for parts, kept in ((message.plans, plans), (message.packets, packets), (message.hits, self._hits)):
                for batch, part in parts:
                    kept[batch].append(part)  # type: ignore[arg-type]
        self._plans |= {batch: QueryPlan.joined(parts) for batch, parts in plans.items()}
        self._work = [BatchWork(batch, self._plans[batch], packets[batch]) for batch in sorted({*plans, *packets})]
        report = self.report
        self._begin()
        return report

    def _begin(self) -> None:
        workers = self.rules.workers
        self.report, self._assigned_postings = Report([0] * workers), np.zeros(workers)
        self._outbox = [Message() for _ in range(workers)]

    def _search(self, job: QueryJob, work: BatchWork) -> None:
        rules, report = self.rules, self.report
        ring = Ring(self._lexicon, rules.workers, job.home)
        with report.phase("read"):
            search = Search(job.shard, work.plan)
        if work.packets:
            with report.phase("accumulate"):
                onward = [passed for packets in work.packets for passed in search.relay(packets, ring)]
            with report.phase("sort"):
                whole = ScoredDocuments.joined([packets.hits() for worker, packets in onward if worker == RANKER])
                hits = best_per_query(whole, rules.top, rules.scoring)
        else:
            report.queries += len(work.plan.queries)
            with report.phase("accumulate"):
                heaps, onward = search.pre_rank(rules.top, ring if rules.scoring == "relay" else None)
            with report.phase("sort"):
                hits = search.ranked(heaps)
        report.postings += search.postings
        if job.home == self._own:  # keep the thresholds for candidates that arrive later
            plan = self._plans[work.batch]
            rows = slice(None) if plan is work.plan else np.searchsorted(plan.queries, work.plan.queries)
            plan.floors[rows] = search.thresholds
        for worker, packets in onward:
            if worker != RANKER:
                self._outbox[worker].packets.append((work.batch, packets))
                self._assigned_postings[worker] += len(packets.documents)
        ends = np.searchsorted(hits.queries, self._cuts[work.batch].astype(np.int32)).tolist()
        for message, start, stop in zip(self._outbox, ends, ends[1:], strict=False):
            if start < stop:
                message.hits.append((work.batch, hits.take(slice(start, stop))))

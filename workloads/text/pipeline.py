"""Wires up the supersteps. A new batch enters in each, while earlier ones are relayed and merged."""

from __future__ import annotations

from dataclasses import dataclass, replace
from operator import getitem

import numpy as np

from dask_ballast.mapping.strategies.strategy import BUCKETS
from dask_ballast.workloads.supersteps.compiled import Array
from dask_ballast.workloads.supersteps.hashing import mixed
from dask_ballast.workloads.supersteps.submitting import Held, Mapping, Superstep
from dask_ballast.workloads.text import server
from dask_ballast.workloads.text.messages import Plan
from dask_ballast.workloads.text.server import Rules


@dataclass(frozen=True)
class _Batch:
    plan: Plan
    visits: Array
    buckets: Array
    # Supersteps that it has had, and that it needs before its rankers can merge.
    age: int
    searching_steps: int


class Pipeline:
    def __init__(self, names: list[str], shards: list[Held], rules: Rules) -> None:
        self._names = names
        self._shards = shards
        self._rules = rules
        self.batches: dict[int, _Batch] = {}
        # The last superstep's messages, by sender and receiver.
        self.mail: dict[tuple[int, int], Held] = {}

    @property
    def has_newcomer(self) -> bool:
        return any(batch.age == 0 for batch in self.batches.values())

    def admit(self, number: int, plan: Plan) -> None:
        visits = plan.visits
        hops = int(visits.sum(axis=1).max(initial=1)) if self._rules.scoring == "relay" else 1
        self.batches[number] = _Batch(plan, visits, (mixed(plan.queries, salt=5) * BUCKETS).astype(int), 0, hops)

    def advance(self, step: Superstep, mapping: Mapping) -> tuple[list[Held], set[int]]:
        """Add a superstep. Returns each worker's report, and the batches whose answers are in them."""
        names, workers = self._names, range(len(self._names))
        entering = next((number for number, batch in self.batches.items() if batch.age == 0), None)
        due = {number for number, batch in self.batches.items() if batch.age == batch.searching_steps}
        inboxes = [[message for (_, to), message in self.mail.items() if to == worker] for worker in workers]
        work = [self._work_of(home, mapping.table[home], due) for home in workers]
        going_on = len(self.batches) > len(due)
        self.mail, reports = {}, []
        for worker in workers:
            fetched = [
                step.add(
                    "query-lists",
                    names[home],
                    server.job_to_go,
                    home,
                    self._shards[home],
                    work[home][worker],
                    entering,
                    inboxes[home],
                )
                for home in workers
                if home != worker and worker in work[home]
            ]
            plans = work[worker].get(worker, {})
            at = names[worker] if mapping.pinned else None
            shard = self._shards[worker] if plans else None
            served = step.add(
                "query-serve",
                at,
                server.serve,
                self._rules,
                worker,
                shard,
                plans,
                entering,
                inboxes[worker],
                fetched,
                due,
            )
            if going_on:
                self.mail |= {(worker, to): step.add("query-pick", at, getitem, served, to) for to in workers}
            reports.append(step.add("query-report", at, getitem, served, -1))
        self.batches = {n: replace(batch, age=batch.age + 1) for n, batch in self.batches.items() if n not in due}
        return reports, due

    def _work_of(self, home: int, row: Array, due: set[int]) -> dict[int, dict[int, Plan]]:
        """For each worker that the table gives some of this home's queries, their plans by batch."""
        work: dict[int, dict[int, Plan]] = {}
        for number, batch in self.batches.items():
            if number not in due:
                targets = np.where(batch.visits[:, home], row[batch.buckets].astype(int), -1)
                for target in np.unique(targets[targets >= 0]):
                    work.setdefault(int(target), {})[number] = batch.plan.where(targets == target)
        return work

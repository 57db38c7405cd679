"""Gives the supersteps' parts their functions. A batch enters in each, while earlier ones are relayed and merged."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from operator import getitem

import numpy as np

from dask_ballast.mapping.strategies.strategy import BUCKETS
from dask_ballast.workloads.supersteps.compiled import Array
from dask_ballast.workloads.supersteps.hashing import mixed
from dask_ballast.workloads.supersteps.parts import Held, Mapping, Part
from dask_ballast.workloads.supersteps.submitting import Superstep
from dask_ballast.workloads.text import server
from dask_ballast.workloads.text.messages import Plan
from dask_ballast.workloads.text.server import Rules
from dask_ballast.workloads.text.steps import Mail, add_superstep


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
        self.names = names
        self._shards = shards
        self.rules = rules
        self.batches: dict[int, _Batch] = {}
        self.mail: Mail = []

    @property
    def has_newcomer(self) -> bool:
        return any(batch.age == 0 for batch in self.batches.values())

    def admit(self, number: int, plan: Plan) -> None:
        visits = plan.visits
        hops = int(visits.sum(axis=1).max(initial=1)) if self.rules.scoring == "relay" else 1
        self.batches[number] = _Batch(plan, visits, (mixed(plan.queries, salt=5) * BUCKETS).astype(int), 0, hops)

    def advance(self, step: Superstep, mapping: Mapping) -> tuple[list[Held], set[int]]:
        """Add a superstep. Returns each worker's report, and the batches whose answers are in them."""
        names, workers = self.names, range(len(self.names))
        entering = next((number for number, batch in self.batches.items() if batch.age == 0), None)
        due = {number for number, batch in self.batches.items() if batch.age == batch.searching_steps}
        work = [self._work_of(home, mapping.table[home], due) for home in workers]

        def add(part: Part) -> Held:
            task, at = partial(step.add, part.phase, part.on(names)), part.worker
            match part.phase, part.inputs:
                case "query-lists", (shard, inbox):
                    return task(server.job_to_go, at, shard, work[at][part.to], entering, inbox)
                case "query-serve", (inbox, shard, fetched):
                    plans = work[at].get(at, {})
                    return task(server.serve, self.rules, at, shard, plans, entering, inbox, fetched, due)
            # Serving gives a message for each worker, and then the report.
            return task(getitem, *part.inputs, part.to if part.phase == "query-pick" else -1)

        homes = {worker: [home for home in workers if worker in work[home]] for worker in workers}
        going_on = len(self.batches) > len(due)
        reports, self.mail = add_superstep(add, self._shards, self.mail, homes, mapping.pinned, going_on)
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

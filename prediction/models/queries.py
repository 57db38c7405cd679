"""A recorded query batch, partitioned anew: any layout, number of workers, batch and rate of arrival."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from dask_ballast.analysis.runs import Run
from dask_ballast.mapping.strategies.strategy import BUCKETS, Demand
from dask_ballast.prediction.models.model import (
    Keys,
    Repartitioned,
    Settable,
    bucket_table,
    by_pair,
    positive,
    total_bytes,
)
from dask_ballast.prediction.models.query_model import disk_seconds
from dask_ballast.prediction.simulator.job import Compute, Script, Work
from dask_ballast.prediction.simulator.scheduler import Simulation
from dask_ballast.store.schema import Shape
from dask_ballast.workloads.text.blocks import BLOCK_BYTES, POSTING_BYTES

# Nominal costs, scaled to the recorded run: of a query on a worker, a posting in its lists, a hit, and a message.
_QUERY_SECONDS, _POSTING_SECONDS, _HIT_SECONDS, _MESSAGE_SECONDS = 1.5e-6, 1.5e-10, 1e-7, 4e-5
_HIT_BYTES, _CANDIDATE_BYTES = 16, 12
# Partial scores travel in 32 bits.
_CANDIDATE_PACKED = 8 / 12
# Under the term layouts, the share of postings that travel as candidates, and what the relay adds to the search.
_RELAYED_SHARE, _RELAY_FACTOR = 0.12, 1.8
_TYPICAL_DISK = {"seek_seconds": [1e-4], "block_seconds": 3e-6}
# Recorded tasks are matched by kind alone, since other supersteps would hold other queries.
_ANY_STEP = 0


@dataclass
class _Batch:
    queries: slice
    # For each worker: the queries that visit it, and of those, its lists, their postings and its hits.
    visits: NDArray[Any]
    lists: NDArray[Any]
    postings: NDArray[Any]
    hits: NDArray[Any]
    # The share of the queries that are still being searched in each superstep.
    searching: list[float]
    age: int = 0


class Queries(Repartitioned):
    settable: ClassVar[Settable] = {
        "layout": ("local", "global", "random-blocks"),
        "merge": ("exact", "truncated"),
        "batch": positive(int),
        "block": positive(int),
        "rate": positive(float),
        "lists": ("memory", "disk"),
    }

    def __init__(self, run: Run, outline: Mapping[str, Any], disk: Mapping[str, Any] | None = None) -> None:
        super().__init__(run, outline, by_step=False)
        queries = run.queries
        self._terms, self._postings = queries["terms"].to_numpy(), queries["postings"].to_numpy()
        self._arrivals, self._top = queries["arrival"].to_numpy(), outline["top"]
        self._disk, self._relayed_share = disk, _RELAYED_SHARE
        workers = run.workers["worker"].nunique()
        if self.keys["layout"] != "local" and self.keys["merge"] == "exact" and workers > 1:
            relayed = self.tasks.loc[self.tasks["prefix"] == "query-serve", "output_bytes"].sum()
            relayed -= np.minimum(self._top * self._terms, self._postings).sum() * _HIT_BYTES * (1 - 1 / workers)
            self._relayed_share = (
                max(0.0, relayed) / _CANDIDATE_BYTES / max(1, self._postings.sum()) / (1 - 1 / workers)
            )
        self.latencies: NDArray[Any] = np.zeros(0)

    def caveats(self, shape: Shape, keys: Keys) -> list[str]:
        if keys.get("lists") != "disk":
            return []
        timed = "the calibrated disk" if self._disk else "a typical SSD, since 'ballast calibrate' has not timed one"
        return [f"Ballast keeps its lists in memory; this reads them from {timed}"]

    def script(self, simulation: Simulation, keys: Keys) -> Script:
        self.start()
        names, clock, count = simulation.hardware.names, simulation.clock, len(self._terms)
        self._random = np.random.default_rng(simulation.chance.getrandbits(32))
        size = 0 if keys.get("lists") == "disk" else self.held_bytes // len(names)
        shards = [simulation.hold(Work("index-shard", output_bytes=size), name) for name in names]
        arrivals, batch_size = self._arrivals, keys["batch"] or self.outline["batch"]
        if keys["rate"] != self.keys["rate"]:
            arrivals = self._random.exponential(1 / keys["rate"], count).cumsum()
        step_bytes = min(batch_size, count) * self._top * 40
        demand = Demand(dict.fromkeys(names, step_bytes), step_bytes * len(names))
        self.latencies, taken = np.zeros(count), 0
        batches: list[_Batch] = []
        mail: list[list[Work]] = []
        planned = False
        while taken < count or batches:
            if not batches:
                yield max(0.0, float(arrivals[taken] - clock.now))
            arrived = min(taken + batch_size, int(np.searchsorted(arrivals, clock.now + 1e-9, side="right")))
            if arrived > taken:
                yield Compute(0.0 if planned else self._planning_seconds(arrived - taken))
                batches.append(self._batch(slice(taken, arrived), len(names), keys))
                taken = arrived
            before = [message for inbox in mail for message in inbox]
            reports, mail = self._step(simulation, keys, shards, batches, mail, demand)
            yield from self.superstep(simulation, [*reports, *(message for inbox in mail for message in inbox)], [])
            # The broker plans a full batch while the workers work.
            if planned := taken + batch_size <= count and arrivals[taken + batch_size - 1] <= clock.now:
                yield Compute(self._planning_seconds(batch_size))
            yield reports
            simulation.release([*before, *reports])
            for batch in batches:
                self.latencies[batch.queries] = clock.now - arrivals[batch.queries]
                batch.age += 1
            batches = [batch for batch in batches if batch.age <= len(batch.searching)]

    def _planning_seconds(self, queries: int) -> float:
        return float(self.outline["planning_seconds"] * queries / len(self._terms))

    def _batch(self, queries: slice, workers: int, keys: Keys) -> _Batch:
        terms, postings = self._terms[queries], self._postings[queries]
        terms, postings = terms[terms > 0], postings[terms > 0]
        # The pieces of each query's lists fall on workers at random.
        pieces = terms + postings // keys["block"] * (keys["layout"] == "random-blocks")
        owners = (
            np.full(len(terms), workers) if keys["layout"] == "local" else workers * (1 - (1 - 1 / workers) ** pieces)
        )
        lists = terms.sum() * workers if keys["layout"] == "local" else pieces.sum()
        shares = np.full(workers, 1 / workers)
        if keys["layout"] == "global" and len(terms):
            # Few words hold most postings, so whole lists spread unevenly.
            shares = self._random.dirichlet(np.full(workers, min(len(terms), 60) / workers + 0.2))
        hits = (np.minimum(self._top, postings / owners) * owners).sum()
        searching = [1.0]
        if keys["layout"] != "local" and keys["merge"] == "exact":
            visited = np.minimum(pieces, workers)
            searching = [float((visited > age).mean()) for age in range(int(visited.max(initial=0)))] or [1.0]
        even = np.full(workers, 1 / workers)
        return _Batch(queries, owners.sum() * even, lists * even, postings.sum() * shares, hits * even, searching)

    def _step(
        self,
        simulation: Simulation,
        keys: Keys,
        shards: list[Work],
        batches: list[_Batch],
        mail: list[list[Work]],
        demand: Demand,
    ) -> tuple[list[Work], list[list[Work]]]:
        """Each worker's report, and its inbox for the next superstep."""
        names, count = simulation.hardware.names, len(shards)
        simulation.make_room(count**2)
        table, pinned = bucket_table(simulation, names, demand)
        shares = by_pair(table, np.full(table.shape, 1 / BUCKETS))
        seconds, sent, postings = np.zeros((3, count))
        for batch in (searching := [batch for batch in batches if batch.age < len(batch.searching)]):
            its = self._costs(batch, keys)
            seconds, sent = seconds + its[0], sent + its[1]
            postings += batch.postings * batch.searching[batch.age]
        merged = sum(batch.hits.sum() for batch in batches if batch.age == len(batch.searching)) / count
        # Queries share their commonest words, so the lists that they need grow slowly with their number.
        index_bytes = max(1, self.held_bytes / count)
        inboxes = mail or [[] for _ in names]
        # A worker relays to the others, and all that it sends is counted as if it sent some to itself too.
        relays = count > 1 and any(len(batch.searching) > 1 for batch in searching)
        packed = _CANDIDATE_PACKED * count / (count - 1) if relays else 1.0
        outgoing: list[list[Work]] = [[] for _ in names if searching]
        reports = []
        for worker, name in enumerate(names):
            needs = [*inboxes[worker], *([shards[worker]] if searching and shares[worker, worker] else [])]
            for home in np.flatnonzero(shares[:, worker]).tolist() if searching else ():
                if home != worker:
                    asked = shares[home, worker] * postings[home] * POSTING_BYTES
                    size = 0.44 * index_bytes * asked**0.5 / (asked**0.5 + (4 * index_bytes) ** 0.5)
                    size += shares[home, worker] * total_bytes(inboxes[home]) * relays * _CANDIDATE_PACKED
                    inputs = [shards[home], *inboxes[home]]
                    needs.append(self.add("query-lists", _ANY_STEP, names[home], inputs, size * 1e-9, size, 3 * size))
            own_seconds = float(shares[:, worker] @ seconds) + merged * _HIT_SECONDS
            own_seconds += count * len(batches) * _MESSAGE_SECONDS
            size, at = float(shares[:, worker] @ sent), name if pinned else None
            served = self.add("query-serve", _ANY_STEP, at, needs, own_seconds, size, 3 * size)
            if keys.get("lists") == "disk":
                served.blocked_seconds = sum(self._reading(b, shares[:, worker]) for b in searching if not b.age)
            for inbox in outgoing:
                inbox.append(self.add("query-pick", _ANY_STEP, at, [served], 0, size / count, 0))
                inbox[-1].packed = packed
            reports.append(self.add("query-report", _ANY_STEP, at, [served], 0, 0, 0))
        return reports, outgoing

    def _costs(self, batch: _Batch, keys: Keys) -> tuple[NDArray[Any], NDArray[Any]]:
        """Each home's seconds and bytes for a batch in this superstep."""
        search = batch.visits * _QUERY_SECONDS + batch.postings * _POSTING_SECONDS + batch.hits * _HIT_SECONDS
        if len(batch.searching) == 1:
            return search, batch.hits * _HIT_BYTES
        # Candidates thin out from worker to worker.
        weights = np.array(batch.searching[1:]) / 2.0 ** np.arange(len(batch.searching) - 1)
        sends, receives = (np.append(weights, 0) / weights.sum())[[batch.age, batch.age - 1]]
        relayed = batch.postings * self._relayed_share * (1 - 1 / len(search)) * _CANDIDATE_BYTES
        first = batch.age == 0
        seconds = search * (first + (_RELAY_FACTOR - 1) * (sends + receives) / 2) + len(search) * _MESSAGE_SECONDS
        return seconds, batch.hits * _HIT_BYTES * (first + receives) / 2 + relayed * sends

    def _reading(self, batch: _Batch, shares: NDArray[Any]) -> float:
        lists = round(shares @ batch.lists)
        blocks = lists + shares @ batch.postings * POSTING_BYTES / BLOCK_BYTES
        return disk_seconds(self._disk or _TYPICAL_DISK, lists, blocks, self._random)

"""A recorded query batch, partitioned anew: any layout, number of workers, batch and rate of arrival."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import chain
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from dask_ballast.mapping.strategies.strategy import BUCKETS, Demand
from dask_ballast.store.schema import Shape
from dask_ballast.workloads.forecast import (
    Cost,
    Forecast,
    Keys,
    Recorded,
    Script,
    Settable,
    SimulatedCluster,
    positive,
    total_bytes,
)
from dask_ballast.workloads.supersteps.parts import Held, Part, by_pair, senders
from dask_ballast.workloads.text.blocks import BLOCK_BYTES, POSTING_BYTES
from dask_ballast.workloads.text.query_model import disk_seconds
from dask_ballast.workloads.text.steps import Mail, QueryOutline, add_superstep, batch_end, step_demand

# Nominal costs, scaled to the recorded run: of a query on a worker, a posting in its lists, a hit, and a message.
_QUERY_SECONDS, _POSTING_SECONDS, _HIT_SECONDS, _MESSAGE_SECONDS = 1.5e-6, 1.5e-10, 1e-7, 4e-5
_HIT_BYTES, _CANDIDATE_BYTES = 16, 12
# Partial scores travel in 32 bits.
_CANDIDATE_PACKED = 8 / 12
# Under the term layouts, the share of postings that travel as candidates, and what the relay adds to the search.
_RELAYED_SHARE, _RELAY_FACTOR = 0.12, 1.8
_TYPICAL_DISK = {"seek_seconds": [1e-4], "block_seconds": 3e-6}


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


class QueryForecast(Forecast):
    settable: ClassVar[Settable] = {
        "layout": ("local", "global", "random-blocks"),
        "merge": ("exact", "truncated"),
        "batch": positive(int),
        "block": positive(int),
        "rate": positive(float),
        "lists": ("memory", "disk"),
    }

    def __init__(self, run: Recorded) -> None:
        self._outline: QueryOutline = run.outline
        self._held_bytes, self._rate = run.held_bytes, run.keys["rate"]
        queries, workers = run.own_table("queries"), run.workers
        self._terms, self._postings = queries["terms"].to_numpy(), queries["postings"].to_numpy()
        self._arrivals, self._top = queries["arrival"].to_numpy(), self._outline["top"]
        self._disk, self._relayed_share = run.calibration.get("disk"), _RELAYED_SHARE
        if run.keys["layout"] != "local" and run.keys["merge"] == "exact" and workers > 1:
            relayed = run.tasks.loc[run.tasks["prefix"] == "query-serve", "output_bytes"].sum()
            relayed -= np.minimum(self._top * self._terms, self._postings).sum() * _HIT_BYTES * (1 - 1 / workers)
            self._relayed_share = (
                max(0.0, relayed) / _CANDIDATE_BYTES / max(1, self._postings.sum()) / (1 - 1 / workers)
            )

    def caveats(self, shape: Shape, keys: Keys) -> list[str]:
        if keys.get("lists") != "disk":
            return []
        timed = "the calibrated disk" if self._disk else "a typical SSD, since 'ballast calibrate' has not timed one"
        return [f"Ballast keeps its lists in memory; this reads them from {timed}"]

    def script(self, cluster: SimulatedCluster, keys: Keys) -> Script:
        workers, count, random = len(cluster.names), len(self._terms), cluster.generator()
        size = 0 if keys.get("lists") == "disk" else self._held_bytes // workers
        shards = [cluster.hold("index-shard", worker, size) for worker in range(workers)]
        arrivals, batch_size = self._arrivals, keys["batch"] or self._outline["batch"]
        if keys["rate"] != self._rate:
            arrivals = random.exponential(1 / keys["rate"], count).cumsum()
        demand = step_demand(cluster.names, min(batch_size, count), self._top)
        batches: list[_Batch] = []
        mail: Mail = []
        taken, planned = 0, False
        while taken < count or batches:
            if not batches:
                yield max(0.0, float(arrivals[taken] - cluster.now()))
            if (arrived := batch_end(arrivals, taken, batch_size, cluster.now() + 1e-9)) > taken:
                yield from cluster.compute(0.0 if planned else self._planning_seconds(arrived - taken))
                batches.append(self._batch(slice(taken, arrived), workers, keys, random))
                taken = arrived
            before = mail
            reports, mail = self._step(cluster, keys, shards, batches, mail, demand, random)
            yield from cluster.submit([*reports, *chain(*mail)])
            yield []
            # The broker plans a full batch while the workers work.
            if planned := batch_end(arrivals, taken, batch_size, cluster.now()) == taken + batch_size:
                yield from cluster.compute(self._planning_seconds(batch_size))
            yield reports
            cluster.release([*chain(*before), *reports])
            for batch in batches:
                if batch.age == len(batch.searching):
                    cluster.latencies += (cluster.now() - arrivals[batch.queries]).tolist()
                batch.age += 1
            batches = [batch for batch in batches if batch.age <= len(batch.searching)]

    def _planning_seconds(self, queries: int) -> float:
        return float(self._outline["planning_seconds"] * queries / len(self._terms))

    def _batch(self, queries: slice, workers: int, keys: Keys, random: np.random.Generator) -> _Batch:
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
            shares = random.dirichlet(np.full(workers, min(len(terms), 60) / workers + 0.2))
        hits = (np.minimum(self._top, postings / owners) * owners).sum()
        searching = [1.0]
        if keys["layout"] != "local" and keys["merge"] == "exact":
            visited = np.minimum(pieces, workers)
            searching = [float((visited > age).mean()) for age in range(int(visited.max(initial=0)))] or [1.0]
        even = np.full(workers, 1 / workers)
        return _Batch(queries, owners.sum() * even, lists * even, postings.sum() * shares, hits * even, searching)

    def _step(
        self,
        cluster: SimulatedCluster,
        keys: Keys,
        shards: list[Held],
        batches: list[_Batch],
        mail: Mail,
        demand: Demand,
        random: np.random.Generator,
    ) -> tuple[list[Held], Mail]:
        count = len(shards)
        cluster.make_room(count**2)
        mapping = cluster.map_buckets(cluster.names, demand)
        shares = by_pair(mapping.table, np.full(mapping.table.shape, 1 / BUCKETS))
        seconds, sent, postings = np.zeros((3, count))
        for batch in (searching := [batch for batch in batches if batch.age < len(batch.searching)]):
            its = self._costs(batch, keys)
            seconds, sent = seconds + its[0], sent + its[1]
            postings += batch.postings * batch.searching[batch.age]
        merged = sum(batch.hits.sum() for batch in batches if batch.age == len(batch.searching)) / count
        # Queries share their commonest words, so the lists that they need grow slowly with their number.
        index_bytes = max(1, self._held_bytes / count)
        # A worker relays to the others, and all that it sends is counted as if it sent some to itself too.
        relays = count > 1 and any(len(batch.searching) > 1 for batch in searching)
        packed = _CANDIDATE_PACKED * count / (count - 1) if relays else 1.0
        to_read = [batch for batch in searching if not batch.age and keys.get("lists") == "disk"]
        sizes = [float(shares[:, worker] @ sent) for worker in range(count)]

        def cost(part: Part) -> Cost:
            at = part.worker
            match part.phase:
                case "query-pick":
                    return Cost(sizes[at] / count, packed=packed)
                case "query-lists":
                    asked = shares[at, part.to] * postings[at] * POSTING_BYTES
                    size = 0.44 * index_bytes * asked**0.5 / (asked**0.5 + (4 * index_bytes) ** 0.5)
                    size += shares[at, part.to] * total_bytes(part.inputs[-1]) * relays * _CANDIDATE_PACKED
                    return Cost(size, size * 1e-9, 3 * size)
                case "query-serve":
                    own = float(shares[:, at] @ seconds) + merged * _HIT_SECONDS
                    own += count * len(batches) * _MESSAGE_SECONDS
                    reading = sum(self._reading(batch, shares[:, at], random) for batch in to_read)
                    return Cost(sizes[at], own, 3 * sizes[at], blocked_seconds=reading)
            return Cost()

        homes = senders(shares) if searching else {}
        return add_superstep(lambda p: cluster.add(p, cost(p)), shards, mail, homes, mapping.pinned, bool(searching))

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

    def _reading(self, batch: _Batch, shares: NDArray[Any], random: np.random.Generator) -> float:
        lists = round(shares @ batch.lists)
        blocks = lists + shares @ batch.postings * POSTING_BYTES / BLOCK_BYTES
        return disk_seconds(self._disk or _TYPICAL_DISK, lists, blocks, random)

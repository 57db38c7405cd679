"""Forecasts recorded queries for any layout, number of workers, batch size, arrival rate and corpus size."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from dask_ballast.mapping.strategies.strategy import BUCKETS
from dask_ballast.store.schema import Shape
from dask_ballast.workloads.forecast import (
    Forecast,
    Keys,
    Recorded,
    Script,
    Settable,
    SimulatedCluster,
    Stage,
    positive,
)
from dask_ballast.workloads.supersteps.parts import at_home, by_pair
from dask_ballast.workloads.text.blocks import BLOCK_BYTES, POSTING_BYTES
from dask_ballast.workloads.text.query_model import disk_seconds
from dask_ballast.workloads.text.steps import BROKER, QueryOutline, batch_end, rounds, step_command, step_demand

Vector = NDArray[Any]
# Seconds per item in each phase, used without a calibration. Each phase is then scaled to the recorded run.
_UNIT_SECONDS = {"list": 4e-8, "visit": 6e-7, "posting": 1.1e-8, "sort": 3e-8, "merge": 5e-8}
_PLAN_SECONDS, _CALL_SECONDS, _OFFLOAD_BYTE_SECONDS = 4e-6, 1e-4, 2e-9
_QUERY_BYTES, _TERM_BYTES, _HIT_BYTES, _CANDIDATE_BYTES, _MESSAGE_BYTES = 20, 8, 16, 9, 200
# With many shards, pruning leaves this fraction more postings than on a single index.
_WEAKER_PRUNING = 0.2
# The share of the postings read that are relayed as candidates, and the share of those that survive each hop.
_RELAYED_SHARE, _SURVIVING_SHARE = 0.55, 0.55
_TYPICAL_DISK = {"seek_seconds": [1e-4], "block_seconds": 3e-6}


@dataclass(frozen=True)
class _Pass:
    """The work on one batch in one superstep, by home. The strategy's table decides which worker does it."""

    seconds: dict[str, Vector]
    read_postings: Vector
    # The postings in all lists that the pass needs, and the number of lists to seek on disk.
    postings: Vector
    new_lists: Vector
    arriving_bytes: Vector
    leaving_bytes: Vector
    hits: Vector


@dataclass
class _Batch:
    queries: range
    # For each worker: its share of the queries as a ranker, and the bytes of all plans for it.
    ranked: Vector
    plan_bytes: Vector
    passes: list[_Pass]
    age: int = 0

    @property
    def current(self) -> _Pass | None:
        return self.passes[self.age - 1] if 0 < self.age <= len(self.passes) else None

    @property
    def is_due(self) -> bool:
        return self.age > len(self.passes)

    def ranker_seconds(self, merge_seconds: float) -> dict[str, Vector]:
        if self.is_due:
            hits = sum(search_pass.hits.sum() for search_pass in self.passes)
            return {"merge": _CALL_SECONDS + self.ranked * hits * merge_seconds}
        return {} if self.age else {"plan": 2 * _CALL_SECONDS + self.ranked * len(self.queries) * _PLAN_SECONDS}


class QueryForecast(Forecast):
    settable: ClassVar[Settable] = {
        "layout": ("local", "global", "random-blocks"),
        "merge": ("exact", "truncated"),
        "batch": positive(int),
        "block": positive(int),
        "rate": positive(float),
        "lists": ("memory", "disk"),
        "corpus_factor": positive(float),
    }
    nominal = False

    def __init__(self, run: Recorded) -> None:
        self._outline: QueryOutline = run.outline
        self._lexicon_bytes = self._outline.get("lexicon_bytes", 0)
        self._index_bytes, self._rate = max(1, run.held_bytes - self._lexicon_bytes * run.workers), run.keys["rate"]
        queries = run.own_table("queries")
        self._terms, self._postings = queries["terms"].to_numpy(), queries["postings"].to_numpy()
        self._arrivals, self._top = queries["arrival"].to_numpy(), self._outline["top"]
        self._disk = run.calibration.get("disk")
        self._units = run.calibration.get("queries", {}).get("unit_seconds", _UNIT_SECONDS)
        # The share of the lists' postings that a search of the whole index reads.
        self._read_share = 1.0
        nominal = self._nominal_seconds(run)
        self._read_share = run.steps["work"].sum() / max(1.0, nominal["postings"])
        nominal = self._nominal_seconds(run)
        self._scales = {phase: seconds / (nominal[phase] or 1) for phase, seconds in _cpu_seconds(run).items()}

    def caveats(self, shape: Shape, keys: Keys) -> list[str]:
        timed = "the calibrated disk" if self._disk else "a typical SSD, since 'ballast calibrate' has not timed one"
        reasons = {
            f"Ballast keeps its lists in memory; this reads them from {timed}": keys.get("lists") == "disk",
            "another size of corpus, of whose lists pruning is taken to leave the same share": "corpus_factor" in keys,
        }
        return [reason for reason, holds in reasons.items() if holds]

    def script(self, cluster: SimulatedCluster, keys: Keys) -> Script:
        workers, count, random = len(cluster.names), len(self._terms), cluster.generator()
        for worker in range(workers):
            cluster.hold("index-shard", worker, self._shard_bytes(workers, keys) * (keys.get("lists") != "disk"))
            cluster.hold("index-copy", worker, self._lexicon_bytes)
        arrivals, batch_size = self._arrivals, keys["batch"] or self._outline["batch"]
        if keys["rate"] != self._rate:
            arrivals = random.exponential(1 / keys["rate"], count).cumsum()
        cluster.make_room(count // batch_size * workers)
        demand = step_demand(cluster.names, min(batch_size, count), self._top)
        from_broker = np.outer(np.arange(workers) == BROKER, np.full(workers, _MESSAGE_BYTES))
        for queries in rounds(arrivals, batch_size, self._top):
            yield from cluster.round()
            batches: list[_Batch] = []
            taken, table, answers = queries.start, at_home(workers), np.zeros(workers)
            while taken < queries.stop or batches:
                if taken < queries.stop:
                    if not batches:
                        yield max(0.0, float(arrivals[taken] - cluster.now()))
                    table = cluster.map_buckets(cluster.names, demand).table
                    arrived = range(taken, batch_end(arrivals[: queries.stop], taken, batch_size, cluster.now() + 1e-9))
                    loads = sum((current.read_postings for b in batches if (current := b.current)), np.zeros(workers))
                    order, taken = step_command(arrived, loads, table, self._top), arrived.stop
                    yield from cluster.stage(Stage(sent_bytes=from_broker))
                    if arrived:
                        batches.append(self._batch(arrived, np.diff(order.cuts) / len(arrived), keys, random))
                for stage in self._superstep(batches, table, answers, keys, random):
                    yield from cluster.stage(stage)
                for batch in batches:
                    if batch.is_due:
                        cluster.latencies += (cluster.now() - arrivals[batch.queries]).tolist()
                        answers += batch.ranked * len(batch.queries) * self._top * _HIT_BYTES
                    batch.age += 1
                batches = [batch for batch in batches if batch.age <= len(batch.passes) + 1]

    def _superstep(
        self, batches: list[_Batch], table: Vector, answers: Vector, keys: Keys, random: np.random.Generator
    ) -> list[Stage]:
        workers = len(table)
        # By home, and by the worker that does the work.
        shares = by_pair(table, np.full(table.shape, 1 / BUCKETS))
        seconds, postings, arriving = np.zeros((3, workers))
        sent = np.full((workers, workers), float(_MESSAGE_BYTES))
        for batch in batches:
            seconds += self._scaled(batch.ranker_seconds(self._units["merge"]))
            if not batch.age:
                sent += np.outer(batch.ranked, batch.plan_bytes)
            if current := batch.current:
                seconds += self._scaled(current.seconds) @ shares
                sent += np.outer(current.hits @ shares, batch.ranked) * _HIT_BYTES
                # Candidates go evenly to all but their home.
                leaving = shares.T * current.leaving_bytes / max(1, workers - 1)
                sent += leaving.sum(axis=1, keepdims=True) - leaving
                postings, arriving = postings + current.postings, arriving + current.arriving_bytes
                if keys.get("lists") == "disk" and batch.age == 1:
                    blocks = current.new_lists + current.postings * POSTING_BYTES / BLOCK_BYTES
                    for home, lists in enumerate(np.rint(current.new_lists).astype(int)):
                        seconds[home] += disk_seconds(self._disk or _TYPICAL_DISK, lists, blocks[home], random)
        # Memory for the heaps, the outgoing messages made from them, and the incoming messages.
        held = answers + arriving + 2 * sent.sum(axis=1) + sent.sum(axis=0)
        if not (away := shares * (1 - np.eye(workers))).any():
            return [Stage(seconds, sent, held)]
        # Queries share their commonest words, so the lists that they need grow slowly with their number.
        asked, shard = np.sqrt(away * postings[:, None] * POSTING_BYTES), self._shard_bytes(workers, keys)
        offloaded = 0.44 * shard * asked / (asked + (4 * shard) ** 0.5) + away * arriving[:, None]
        moved = offloaded.sum(axis=0) + offloaded.sum(axis=1)
        offloading = Stage(
            moved * _OFFLOAD_BYTE_SECONDS / 2, offloaded + _MESSAGE_BYTES, answers + arriving + 2 * moved
        )
        return [offloading, Stage(seconds, sent, held + moved)]

    def _batch(self, queries: range, ranked: Vector, keys: Keys, random: np.random.Generator) -> _Batch:
        workers, local = len(ranked), keys["layout"] == "local"
        terms, postings = self._terms[queries.start : queries.stop], self._postings[queries.start : queries.stop]
        terms, postings = terms[terms > 0], postings[terms > 0] * keys.get("corpus_factor", 1)
        even = shares = np.full(workers, 1 / workers)
        if keys["layout"] == "global" and len(terms):
            # Few words hold most postings, so whole lists spread unevenly.
            shares = random.dirichlet(np.full(workers, min(len(terms), 400) / workers + 0.2))
        # The pieces of each query's lists fall on workers at random.
        pieces = terms + postings // keys["block"] * (keys["layout"] == "random-blocks")
        owners = np.full(len(terms), workers) if local else workers * (1 - (1 - 1 / workers) ** pieces)
        lists = even * (terms.sum() * workers if local else np.minimum(pieces, terms * workers).sum())
        visits, entries = even * owners.sum(), even * (owners * terms).sum()
        exact = local or keys["merge"] == "exact"
        # Score thresholds keep most workers from filling their heaps.
        hits = even * np.minimum(postings, self._top * owners ** (0.55 if exact else 1)).sum()
        listed = shares * postings.sum()
        read = listed * self._read_share * (1 + _WEAKER_PRUNING * (1 - 1 / workers))
        hops = int(np.minimum(pieces, workers).max(initial=1)) - 1 if exact and not local else 0
        onward = _SURVIVING_SHARE * (1 - 2 / workers) if hops > 1 else 0.0
        # Hops that a batch is unlikely to need are left out.
        candidates = [read * _RELAYED_SHARE * (1 - 1 / workers) * onward**hop for hop in range(hops)]
        candidates = [relayed for relayed in candidates if relayed.sum() >= 1]
        plan_bytes, none = visits * _QUERY_BYTES + entries * _TERM_BYTES, np.zeros(workers)
        passes, units = [], self._units
        for hop, (handled, leaving) in enumerate(zip([read, *candidates], [*candidates, none], strict=True)):
            part = onward ** (hop - 1) / 2 if hop else 1.0
            seconds = {
                "read": _CALL_SECONDS + entries * units["list"],
                "accumulate": _CALL_SECONDS + visits * part * units["visit"] + handled * units["posting"],
                "sort": _CALL_SECONDS + hits * part * units["sort"],
            }
            arriving = plan_bytes + handled * _CANDIDATE_BYTES * (hop > 0)
            passes.append(
                _Pass(seconds, handled, listed * part, lists, arriving, leaving * _CANDIDATE_BYTES, hits * part)
            )
        return _Batch(queries, ranked, plan_bytes, passes)

    def _nominal_seconds(self, run: Recorded) -> Counter[str]:
        """The model's unscaled seconds for each phase of the recorded run, and its postings read under "postings"."""
        sums: Counter[str] = Counter()
        # With an arrival rate, batch sizes vary, so count the supersteps in which queries entered.
        entered = max(1, int((run.steps.groupby("step")["items"].sum() > 0).sum()))
        ranked, size = np.full(run.workers, 1 / run.workers), -(-len(self._terms) // entered)
        for first in range(0, len(self._terms), size):
            queries = range(first, min(len(self._terms), first + size))
            batch = self._batch(queries, ranked, run.keys, np.random.default_rng(0))
            for batch.age in range(len(batch.passes) + 2):  # noqa: B020
                current = batch.current
                parts = (
                    current.seconds | {"postings": current.read_postings}
                    if current
                    else batch.ranker_seconds(self._units["merge"])
                )
                sums.update({name: values.sum() for name, values in parts.items()})
        return sums

    def _scaled(self, seconds: dict[str, Vector]) -> Any:
        return sum(self._scales[phase] * by_worker for phase, by_worker in seconds.items())

    def _shard_bytes(self, workers: int, keys: Keys) -> float:
        return float(self._index_bytes * keys.get("corpus_factor", 1) / workers)


def _cpu_seconds(run: Recorded) -> dict[str, float]:
    """The tasks' CPU time, divided among the phases as their clock time is."""
    table = run.own_table("phases")
    phases = [name for name in ("plan", "read", "accumulate", "sort", "merge") if f"{name}_seconds" in table]
    clock = {phase: float(table[f"{phase}_seconds"].sum()) for phase in phases}
    cpu = run.tasks.loc[run.tasks["prefix"].str.startswith("query-"), "cpu_seconds"].sum()
    share = min(1.0, cpu / (sum(clock.values()) or 1))
    # A run without a "plan" phase planned on the client, and has that time in its outline.
    return {"plan": run.outline["planning_seconds"]} | {phase: seconds * share for phase, seconds in clock.items()}

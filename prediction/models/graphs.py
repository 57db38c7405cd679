"""A recorded traversal, partitioned anew: the tasks of each processing model, sized from the counts of each hop."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq

from dask_ballast.analysis.runs import Run
from dask_ballast.mapping.strategies.strategy import BUCKETS
from dask_ballast.prediction.models.model import (
    Keys,
    Repartitioned,
    Settable,
    at_home,
    bucket_table,
    by_pair,
    positive,
    total_bytes,
)
from dask_ballast.prediction.simulator.job import Script, Work
from dask_ballast.prediction.simulator.scheduler import Simulation
from dask_ballast.store.errors import BallastError, unknown
from dask_ballast.workloads.graph.sizing import default_batch, demand

# Nominal costs. Only their proportions matter, since each kind of task is scaled to the recorded run.
_VISIT_SECONDS, _ENTRY_SECONDS, _BYTE_SECONDS, _VERTEX_SECONDS = 2e-9, 1e-8, 6e-10, 3e-9
_STATE_ENTRY_BYTES, _ATLAS_VERTEX_BYTES, _COUNTS_HOME_BYTES = 12, 9, 3 * 8 * BUCKETS
_NARROW_BYTES = 2
# How gradually repeated targets take over, as visits grow. Power-law graphs are near this.
_BEND = 0.6


@dataclass(frozen=True)
class Hop:
    step: int
    lanes: int
    entries: float
    visits: float
    edges: float
    # The partial sums that endless visits would make, and the state after the hop.
    reach: float
    state_bytes: float

    def sums(self, share: float) -> float:
        """The entries that a share of the visits leaves once they are combined."""
        visits = share * self.visits
        return float(visits / (1 + (visits / self.reach) ** _BEND) ** (1 / _BEND))

    def for_lanes(self, lanes: int) -> Hop:
        scaled = {
            name: getattr(self, name) * lanes / self.lanes for name in ("entries", "visits", "reach", "state_bytes")
        }
        return replace(self, lanes=lanes, edges=min(self.edges, scaled["visits"]), **scaled)


class Graphs(Repartitioned):
    settable: ClassVar[Settable] = {
        "model": ("fork-join", "pregel", "dpm"),
        "balance": ("even", "memory"),
        "batch": positive(int),
        "parent": str,
    }

    def __init__(self, run: Run, outline: Mapping[str, Any]) -> None:
        super().__init__(run, outline)
        self.entry_bytes = 8 if outline["whole_numbers"] else 12
        self.vertices = outline["vertices"]
        self.atlas_bytes = min(_ATLAS_VERTEX_BYTES * self.vertices, self.held_bytes / run.workers["worker"].nunique())
        self.held_bytes -= int(self.atlas_bytes * run.workers["worker"].nunique())
        outputs = self.tasks.groupby(["step", "prefix"])["output_bytes"].sum().to_dict()
        work = {step: its.to_numpy() for step, its in run.steps.groupby("step")["work"]}
        self._traversals: list[list[Hop]] = []
        for counts in outline["steps"]:
            step = counts["step"]
            hop = Hop(**counts, reach=1.0, state_bytes=outputs.get((step, "graph-update"), 0))
            hop = _fitted(
                hop, work[step] / max(1, work[step].sum()), outputs.get((step, "graph-expand"), 0) / self.entry_bytes
            )
            if not self._traversals or self._traversals[-1][-1].step != step - 1:
                self._traversals.append([])
            self._traversals[-1].append(hop)
        if not self._traversals:
            raise BallastError(f"run {run.run_id} made no hop; predict from a traversal that does")

    def script(self, simulation: Simulation, keys: Keys) -> Script:
        self.start()
        names = simulation.hardware.names
        limits = [simulation.nodes[name].worker.memory_limit_bytes for name in names]
        if keys["parent"] not in (None, *names):
            raise BallastError(f"--set parent: {unknown('worker', keys['parent'], names[:10])}")
        parent = names.index(keys["parent"]) if keys["parent"] else int(np.argmax(limits))
        shares = np.array(limits if keys["balance"] == "memory" else [1] * len(names), float)
        cluster = _Cluster(self, simulation, shares / shares.sum(), parent, keys["model"])
        for hops in self._batches(keys["batch"] or default_batch(limits, parent, self.vertices, keys["model"])):
            yield from cluster.traverse(hops)

    def _batches(self, size: int) -> list[list[Hop]]:
        recorded = self._traversals
        sources = sum(hops[0].lanes for hops in recorded)
        if min(size, sources) == recorded[0][0].lanes:
            return recorded
        # Each is like the recorded batch that held its first source.
        return [
            [hop.for_lanes(min(size, sources - at)) for hop in recorded[at // recorded[0][0].lanes]]
            for at in range(0, sources, size)
        ]


def _fitted(hop: Hop, shares: NDArray[Any], sums: float) -> Hop:
    def excess(power: float) -> float:
        return sum(replace(hop, reach=10**power).sums(share) for share in shares) - sums

    return replace(hop, reach=1e15 if excess(15) <= 0 else 1.0 if excess(0) >= 0 else 10 ** brentq(excess, 0, 15))


class _Cluster:
    """Wires up the supersteps as ``workloads.graph.models`` does."""

    def __init__(self, graphs: Graphs, simulation: Simulation, shares: NDArray[Any], parent: int, model: str) -> None:
        self._graphs, self._simulation, self._parent, self._model = graphs, simulation, parent, model
        self._names = names = simulation.hardware.names
        self._weights = np.repeat(shares[:, None] / BUCKETS, BUCKETS, axis=1)
        self._random = np.random.default_rng(simulation.chance.getrandbits(32))
        self._vertex_seconds = graphs.vertices * _VERTEX_SECONDS
        self._fragments = [
            simulation.hold(Work("graph-load", output_bytes=int(graphs.held_bytes * share)), name)
            for name, share in zip(names, shares, strict=True)
        ]
        self._atlases = [simulation.hold(Work("graph-atlas", output_bytes=int(graphs.atlas_bytes)), n) for n in names]

    def traverse(self, hops: list[Hop]) -> Script:
        count, pregel = len(self._names), self._model == "pregel"
        self._step, self._cells = hops[0].step - 1, hops[0].lanes * self._graphs.vertices
        table, _ = bucket_table(
            self._simulation, self._names, demand(self._names, self._cells, 0, np.zeros(count), pregel)
        )
        self._keepers = (
            table if pregel else at_home(count) if self._model == "dpm" else np.full_like(table, self._parent)
        )
        size = hops[0].entries * _STATE_ENTRY_BYTES
        self._states = {w: self._add("start", w, [self._atlases[w]], size * share) for w, share in self._kept().items()}
        held: list[Work] = []
        for hop in hops:
            counts = self._census(hop)
            yield from self._graphs.superstep(self._simulation, now := [*self._held(), *counts], counts)
            self._simulation.release(set(held).difference(now))
            held, self._step = now, hop.step
            self._hop(hop)
        answers = [
            self._add("answer", w, [state], 0, state.output_bytes * _BYTE_SECONDS) for w, state in self._states.items()
        ]
        answers = [self._add("best", self._parent, answers, 0)] if len(answers) > 1 else answers
        yield from self._graphs.superstep(self._simulation, answers, answers)
        self._simulation.release(held)

    def _held(self) -> list[Work]:
        return [*self._states.values(), *self._ids.values()]

    def _kept(self) -> dict[int, float]:
        shares = np.bincount(self._keepers.ravel(), self._weights.ravel())
        return {int(worker): float(shares[worker]) for worker in np.flatnonzero(shares)}

    def _add(
        self, name: str, worker: int | None, needs: Sequence[Work], output: float, seconds: float = 0, need: float = 0
    ) -> Work:
        on = None if worker is None else self._names[worker]
        return self._graphs.add(f"graph-{name}", self._step, on, needs, seconds, output, need)

    def _pick(self, parts: Work, worker: int | None, size: float, entry_bytes: int = _STATE_ENTRY_BYTES) -> Work:
        return self._packed(self._add("pick", worker, [parts], size), entry_bytes)

    def _packed(self, work: Work, entry_bytes: int) -> Work:
        """A block travels with a bitmap for its vertices where that is smaller, and with narrow integers."""
        entries, bitmap = max(1.0, work.output_bytes / entry_bytes), self._cells / 8
        value_bytes = _NARROW_BYTES if self._graphs.outline["whole_numbers"] else 8
        work.packed = ((bitmap / entries if bitmap < 2 * entries else 4) + value_bytes) / entry_bytes
        return work

    def _split(self, name: str, worker: int, size: float) -> Work:
        seconds = 2 * size * _BYTE_SECONDS + self._vertex_seconds
        return self._add(name, worker, [self._states[worker], self._atlases[worker]], size, seconds, 1.2 * size)

    def _census(self, hop: Hop) -> list[Work]:
        counts_bytes = _COUNTS_HOME_BYTES * len(self._names)
        size, shares = self._graphs.vertices / 8 + counts_bytes, self._kept()
        self._ids = {
            w: self._add(
                "census",
                w,
                [state, self._atlases[w]],
                size,
                hop.entries * shares[w] * _VERTEX_SECONDS + self._vertex_seconds,
            )
            for w, state in self._states.items()
        }
        if self._model != "pregel":
            self._ids = {self._parent: self._add("ids", self._parent, list(self._ids.values()), size)}
        return [self._add("counts", worker, [ids], counts_bytes) for worker, ids in self._ids.items()]

    def _hop(self, hop: Hop) -> None:
        pregel, frontier = self._model == "pregel", self._weights
        if hop.entries < 10 * frontier.size:  # a small frontier leaves some buckets empty
            entries = max(1, round(hop.entries))
            frontier = self._random.multinomial(entries, frontier.ravel()).reshape(frontier.shape) / entries
        wanted = demand(self._names, self._cells, hop.entries, frontier.sum(axis=1) * hop.visits, pregel)
        table, pinned = bucket_table(self._simulation, self._names, wanted)
        shares = by_pair(self._keepers if pregel else table, frontier)
        self._simulation.make_room(len(table) ** 2 * (self._model != "fork-join"))
        sent = {
            target: self._expand(hop, target, pinned, shares[:, target], inputs)
            for target, inputs in self._frontiers(hop, shares).items()
        }
        states = self._moved(table) if pregel else {worker: [state] for worker, state in self._states.items()}
        self._states = {}
        for worker, share in self._kept().items():
            inbox = list(sent.values())
            if self._model != "fork-join":
                inbox = [
                    self._pick(parts, at if pinned else None, parts.output_bytes * share, self._graphs.entry_bytes)
                    for at, parts in sent.items()
                ]
            size = hop.state_bytes * share
            seconds = (total_bytes(inbox) + size) * _BYTE_SECONDS + self._vertex_seconds * share
            needs = [*states[worker], self._atlases[worker], *inbox]
            update = self._add("update", worker, needs, size, seconds, 1.1 * size)
            self._states[worker] = self._packed(update, _STATE_ENTRY_BYTES)

    def _frontiers(self, hop: Hop, shares: NDArray[Any]) -> dict[int, list[Work]]:
        """For each worker that has anything to process, the results that hold its part of the frontier."""
        targets, size = np.flatnonzero(shares.any(axis=0)).tolist(), hop.entries * _STATE_ENTRY_BYTES
        if self._model == "pregel":
            return {target: [self._states[target]] for target in targets}
        if self._model == "fork-join":
            fork = self._split("fork", self._parent, size)
            return {target: [self._pick(fork, self._parent, size * shares[:, target].sum())] for target in targets}
        giving = np.flatnonzero((shares - np.diag(shares.diagonal())).any(axis=1)).tolist()
        forks = {home: self._split("fork", home, size * shares[home].sum()) for home in giving}
        return {
            target: [
                self._pick(forks[home], home, size * shares[home, target]) if home in forks else self._states[home]
                for home in np.flatnonzero(shares[:, target]).tolist()
            ]
            for target in targets
        }

    def _expand(self, hop: Hop, target: int, pinned: bool, shares: NDArray[Any], frontiers: list[Work]) -> Work:
        needs, ids = [self._atlases[target], *frontiers], self._ids.get(target) or self._ids[self._parent]
        edge_bytes = 12 if self._graphs.outline["weighted"] else 4
        for home in np.flatnonzero(shares).tolist():
            if home == target:
                needs.append(self._fragments[home])
                continue
            size = shares[home] * (hop.edges * edge_bytes + min(hop.entries, self._graphs.vertices) * 12)
            seconds = 4 * size * _BYTE_SECONDS + self._vertex_seconds * 4 / len(shares)
            needs.append(
                self._add("rows", home, [self._fragments[home], self._atlases[home], ids], size, seconds, 3 * size)
            )
        share = shares.sum()
        sums = hop.sums(share)
        seconds = (
            share * hop.visits * _VISIT_SECONDS + (sums + share * hop.entries) * _ENTRY_SECONDS + self._vertex_seconds
        )
        size = sums * self._graphs.entry_bytes
        need = size * (1 if self._model == "fork-join" else 2)
        work = self._add("expand", target if pinned else None, needs, size, seconds, need)
        return self._packed(work, self._graphs.entry_bytes)

    def _moved(self, table: NDArray[Any]) -> dict[int, list[Work]]:
        """Each new keeper's pieces of the state."""
        before, self._keepers, count = self._keepers, table, len(table)
        moves = np.bincount((before * count + table).ravel(), self._weights.ravel(), count**2).reshape(count, count)
        leaving = {
            old: self._split("move", old, self._states[old].output_bytes)
            for old in np.unique(before[before != table]).tolist()
        }
        return {
            worker: [
                self._pick(leaving[old], old, leaving[old].output_bytes * moves[old, worker] / moves[old].sum())
                if old in leaving
                else self._states[old]
                for old in np.flatnonzero(moves[:, worker]).tolist()
            ]
            for worker in self._kept()
        }

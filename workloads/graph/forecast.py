"""A recorded traversal, partitioned anew: the costs of each model's parts, from the counts of each hop."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq

from dask_ballast.mapping.strategies.strategy import BUCKETS
from dask_ballast.store.errors import BallastError, unknown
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
from dask_ballast.workloads.graph.models import MODELS, GraphOutline, Loaded, Model
from dask_ballast.workloads.graph.sizing import default_batch, demand
from dask_ballast.workloads.supersteps.parts import Held, Part, by_pair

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


class GraphForecast(Forecast):
    by_step = True
    settable: ClassVar[Settable] = {
        "model": tuple(MODELS),
        "balance": ("even", "memory"),
        "batch": positive(int),
        "parent": str,
    }

    def __init__(self, run: Recorded) -> None:
        outline: GraphOutline = run.outline
        self.outline = outline
        self.entry_bytes = 8 if outline["whole_numbers"] else 12
        self.vertices = outline["vertices"]
        self._atlas_bytes = min(_ATLAS_VERTEX_BYTES * self.vertices, run.held_bytes / run.workers)
        self._fragments_bytes = run.held_bytes - int(self._atlas_bytes * run.workers)
        outputs = run.tasks.groupby(["step", "prefix"])["output_bytes"].sum().to_dict()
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

    def script(self, cluster: SimulatedCluster, keys: Keys) -> Script:
        names, limits = cluster.names, cluster.limits
        if keys["parent"] not in (None, *names):
            raise BallastError(f"--set parent: {unknown('worker', keys['parent'], names[:10])}")
        parent = names.index(keys["parent"]) if keys["parent"] else int(np.argmax(limits))
        shares = np.array(limits if keys["balance"] == "memory" else [1] * len(names), float)
        shares, random = shares / shares.sum(), cluster.generator()
        fragments = [cluster.hold("graph-load", at, self._fragments_bytes * share) for at, share in enumerate(shares)]
        atlases = [cluster.hold("graph-atlas", at, self._atlas_bytes) for at in range(len(names))]
        graph = Loaded(names, limits, fragments, atlases, parent, self.vertices)
        for hops in self._batches(keys["batch"] or default_batch(limits, parent, self.vertices, keys["model"])):
            yield from _Traversal(self, cluster, MODELS[keys["model"]](graph), shares, hops).script(random)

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


class _Traversal:
    """Gives each of a model's parts its cost, for one batch of sources."""

    def __init__(
        self, graph: GraphForecast, cluster: SimulatedCluster, model: Model, shares: NDArray[Any], hops: list[Hop]
    ) -> None:
        self._graph, self._cluster, self._model, self._hops = graph, cluster, model, hops
        self._weights = np.repeat(shares[:, None] / BUCKETS, BUCKETS, axis=1)
        self._cells = hops[0].lanes * graph.vertices

    def script(self, random: np.random.Generator) -> Script:
        cluster, model, step = self._cluster, self._model, self._hops[0].step - 1
        self._follow(0, 0, self._weights)
        model.start(partial(self._add, self._hops[0], step))
        held: list[Held] = []
        for hop in self._hops:
            counts = model.count(partial(self._add, hop, step))
            yield from cluster.submit(now := [*model.held.values(), *counts])
            yield counts
            cluster.release(set(held).difference(now))
            held, step, frontier = now, hop.step, self._weights
            if hop.entries < 10 * frontier.size:  # a small frontier leaves some buckets empty
                entries = max(1, round(hop.entries))
                frontier = random.multinomial(entries, frontier.ravel()).reshape(frontier.shape) / entries
            self._follow(hop.entries, hop.visits, frontier)
            cluster.make_room(len(cluster.names) ** 2 * model.splits)
            model.hop(partial(self._add, hop, step), self._loads)
        answers = model.answers(partial(self._add, self._hops[-1], step), ranked=True)
        yield from cluster.submit(answers)
        yield answers
        cluster.release(held)

    def _follow(self, entries: float, visits: float, frontier: NDArray[Any]) -> None:
        """Ask the strategy, and work out the shares that its answer gives."""
        model, names = self._model, self._cluster.names
        wanted = demand(names, self._cells, entries, frontier.sum(axis=1) * visits, model.maps_ahead)
        model.follow(self._cluster.map_buckets(names, wanted))
        self._loads = by_pair(model.table, frontier)
        self._moves = by_pair(model.keepers, self._weights, origins=model.table)
        self._kept = np.bincount(model.keepers.ravel(), self._weights.ravel(), len(names)).tolist()

    def _add(self, hop: Hop, step: int, part: Part) -> Held:
        return self._cluster.add(part, self._cost(hop, part), step)

    def _cost(self, hop: Hop, part: Part) -> Cost:
        graph, workers, kept = self._graph, len(self._kept), self._kept[part.worker]
        vertex_seconds, counts_bytes = graph.vertices * _VERTEX_SECONDS, _COUNTS_HOME_BYTES * workers
        frontier_bytes = hop.entries * _STATE_ENTRY_BYTES
        match part.phase:
            case "graph-pick":
                return self._picked(part, frontier_bytes)
            case "graph-start":
                return Cost(frontier_bytes * kept)
            case "graph-census":
                return Cost(graph.vertices / 8 + counts_bytes, hop.entries * kept * _VERTEX_SECONDS + vertex_seconds)
            case "graph-ids":
                return Cost(graph.vertices / 8 + counts_bytes)
            case "graph-counts":
                return Cost(counts_bytes)
            case "graph-fork" | "graph-move":
                share = self._loads[part.worker].sum() if self._model.splits else 1
                size = frontier_bytes * share if part.phase == "graph-fork" else part.inputs[0].output_bytes
                return Cost(size, 2 * size * _BYTE_SECONDS + vertex_seconds, 1.2 * size)
            case "graph-rows":
                whole = hop.edges * (12 if graph.outline["weighted"] else 4) + min(hop.entries, graph.vertices) * 12
                size = self._loads[part.worker, part.to] * whole
                return Cost(size, 4 * size * _BYTE_SECONDS + vertex_seconds * 4 / workers, 3 * size)
            case "graph-expand":
                share = self._loads[:, part.worker].sum()
                sums = hop.sums(share)
                seconds = share * hop.visits * _VISIT_SECONDS + (sums + share * hop.entries) * _ENTRY_SECONDS
                size, copies = sums * graph.entry_bytes, 1 + self._model.splits
                return Cost(size, seconds + vertex_seconds, copies * size, self._packed(size, graph.entry_bytes))
            case "graph-update":
                size = hop.state_bytes * kept
                seconds = (total_bytes(part.inputs[-1]) + size) * _BYTE_SECONDS + vertex_seconds * kept
                return Cost(size, seconds, 1.1 * size, self._packed(size, _STATE_ENTRY_BYTES))
            case "graph-answer":
                return Cost(seconds=part.inputs[0].output_bytes * _BYTE_SECONDS)
        return Cost()

    def _picked(self, part: Part, frontier_bytes: float) -> Cost:
        (split,), at, to, entry_bytes = part.inputs, part.worker, part.to, _STATE_ENTRY_BYTES
        if split.prefix == "graph-expand":
            size, entry_bytes = split.output_bytes * self._kept[to], self._graph.entry_bytes
        elif split.prefix == "graph-move":
            size = split.output_bytes * self._moves[at, to] / self._moves[at].sum()
        else:
            size = frontier_bytes * (self._loads[at, to] if self._model.splits else self._loads[:, to].sum())
        return Cost(size, packed=self._packed(size, entry_bytes))

    def _packed(self, size: float, entry_bytes: int) -> float:
        """A block travels with a bitmap for its vertices where that is smaller, and with narrow integers."""
        entries, bitmap = max(1.0, int(size) / entry_bytes), self._cells / 8
        value_bytes = _NARROW_BYTES if self._graph.outline["whole_numbers"] else 8
        return ((bitmap / entries if bitmap < 2 * entries else 4) + value_bytes) / entry_bytes

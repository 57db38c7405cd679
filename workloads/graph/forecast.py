"""Forecasts a recorded traversal on another shape or processing model, from the counts recorded for each hop."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from dask_ballast.mapping.strategies.strategy import BUCKETS
from dask_ballast.store.errors import BallastError, unknown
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
from dask_ballast.workloads.graph.hop_costs import RecordedHop
from dask_ballast.workloads.graph.models import MODELS, Flows, GraphOutline, Model
from dask_ballast.workloads.graph.sizing import default_batch, demand, lane_cuts, slice_entries
from dask_ballast.workloads.supersteps.parts import at_home

_STATE_ENTRY_BYTES, _INFO_VERTEX_BYTES, _NARROW_BYTES = 12, 9, 2
# A worker's accumulators and row offsets, per vertex; and the size of one bucket's counts in a census.
_SCRATCH_VERTEX_BYTES, _BUCKET_BYTES = 24, 32
# Expanding and routing take at least this share of a hop's CPU time, which is known only roughly.
_LEAST_SHARE = 0.05


class GraphForecast(Forecast):
    nominal = False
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
        self.vertices, self.lane_each = outline["vertices"], outline.get("lane_each", False)
        self.ranked = outline.get("ranked", True)
        self._vertex_info_bytes = min(_INFO_VERTEX_BYTES * self.vertices, run.held_bytes / run.workers)
        self._fragments_bytes = run.held_bytes - int(self._vertex_info_bytes * run.workers)
        outputs = run.tasks.groupby(["step", "prefix"])["output_bytes"].sum().to_dict()
        steps = dict(iter(run.steps.groupby("step")))
        # A step's compute_seconds are wall time, including waits for a core, so scale them to CPU time.
        on_core = run.tasks["cpu_seconds"].sum() / max(1e-9, run.steps["compute_seconds"].sum())
        self._traversals: list[list[RecordedHop]] = []
        for counts in outline["steps"]:
            step, rows = counts["step"], steps[counts["step"]]
            state_bytes = counts.get("state_bytes", outputs.get((step, "graph-update"), 0))
            update, moving = counts.get("update_ns", 0) / 1e9, counts.get("moving_ns", 0) / 1e9
            sizes = (counts["lanes"], counts["entries"], counts["visits"], counts["edges"], state_bytes)
            keepers = MODELS[run.keys["model"]].keepers(at_home(len(rows)), 0)
            seconds = rows["compute_seconds"].sum() * on_core
            hop = RecordedHop(step, self.vertices, *sizes, update, counts.get("pools", 0)).fitted(
                working=rows["work"].to_numpy() / max(1, counts["visits"]),
                keeping=np.bincount(keepers.ravel(), minlength=len(rows)) / keepers.size,
                sums=counts.get("sums", outputs.get((step, "graph-expand"), 0) / self.entry_bytes),
                seconds=max(seconds - update - moving, _LEAST_SHARE * seconds),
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
        for at, share in enumerate(shares):
            cluster.hold("graph-load", at, self._fragments_bytes * share + self._vertex_info_bytes)
        yield from cluster.round()
        for hops in self._batches(keys["batch"] or default_batch(limits, parent, self.vertices, keys["model"])):
            yield from _Traversal(self, cluster, MODELS[keys["model"]], parent, shares).script(hops, random)

    def _batches(self, size: int) -> list[list[RecordedHop]]:
        recorded = self._traversals
        sources = sum(hops[0].lanes for hops in recorded)
        if self.lane_each or min(size, sources) == recorded[0][0].lanes:
            return recorded
        # Each new batch is scaled from the recorded batch that held its first source.
        return [
            [hop.for_lanes(min(size, sources - at)) for hop in recorded[at // recorded[0][0].lanes]]
            for at in range(0, sources, size)
        ]


class _Traversal:
    """The stages of one batch of sources, along the same routes as the engine takes."""

    def __init__(
        self, graph: GraphForecast, cluster: SimulatedCluster, model: Model, parent: int, shares: NDArray[Any]
    ) -> None:
        self._graph, self._cluster, self._model, self._parent = graph, cluster, model, parent
        self._weights = np.repeat(shares[:, None] / BUCKETS, BUCKETS, axis=1)
        self._scratch = np.full(len(shares), float(_SCRATCH_VERTEX_BYTES * graph.vertices))

    def script(self, hops: list[RecordedHop], random: np.random.Generator) -> Script:
        cluster, model, cells = self._cluster, self._model, hops[0].lanes * self._graph.vertices

        def ask(entries: float, visits: NDArray[Any]) -> NDArray[Any]:
            wanted = demand(cluster.names, cluster.limits, model, cells, entries, visits)
            return cluster.map_buckets(cluster.names, wanted).table

        keepers, state_bytes = model.keepers(ask(0, np.zeros(len(cluster.names))), self._parent), 0.0
        for hop in hops:
            frontier = self._weights
            if hop.entries < 10 * frontier.size:  # a small frontier leaves some buckets empty
                entries = max(1, round(hop.entries))
                frontier = random.multinomial(entries, frontier.ravel()).reshape(frontier.shape) / entries
            routes = model.routes(keepers, ask(hop.entries, frontier.sum(axis=1) * hop.visits), self._parent)
            flows, keepers = routes.flows(frontier, self._weights), routes.keepers
            for stage in self._stages(hop, flows, state_bytes, last=hop is hops[-1]):
                yield from cluster.stage(stage)
            state_bytes = hop.state_bytes

    def _stages(self, hop: RecordedHop, flows: Flows, state_bytes: float, last: bool) -> Iterator[Stage]:
        graph, limits, working, keeping = self._graph, self._cluster.limits, flows.working, flows.keeping
        to_parent = np.zeros(flows.rows.shape)
        buckets = np.minimum(flows.frontier.sum(axis=1) * hop.entries, flows.state.sum(axis=1) * self._weights.size)
        to_parent[:, self._parent] = 1 + buckets * _BUCKET_BYTES + 8 * hop.lanes * (buckets > 0)
        yield Stage(sent_bytes=to_parent)
        yield Stage(sent_bytes=to_parent.T > 0)

        distinct, away = min(hop.entries, graph.vertices), 1 - np.eye(len(working))
        rows = away * flows.rows * (hop.edges * (12 if graph.outline["weighted"] else 4) + distinct * 12)
        entries = (flows.frontier * hop.entries, flows.state * state_bytes / _STATE_ENTRY_BYTES)
        moved = sum(self._packed(each, hop) for each in entries)
        held = self._scratch + keeping * state_bytes + rows.sum(axis=0)
        held += (away * flows.frontier).sum(axis=0) * hop.entries * _STATE_ENTRY_BYTES
        if (away * moved).any() or rows.any():
            asked = np.minimum(away * flows.rows.T * distinct * 5, rows.T)
            yield Stage(sum(sum(hop.routing_seconds(each)) for each in entries), moved + asked)
            yield Stage(hop.cutting_seconds((away * flows.rows).sum(axis=1)), rows, held + 2 * rows.sum(axis=1))

        sums, visits = hop.sums(working), np.full(hop.lanes, hop.visits / hop.lanes)
        slices = len(lane_cuts(visits, graph.vertices, flows, limits)) - 1
        sent = self._packed(routed := np.outer(sums, keeping), hop)
        sending, receiving = hop.routing_seconds(routed)
        expanding, merging = hop.expanding_seconds(working) + sending, receiving + keeping * hop.update_seconds
        made, inbox = sums * graph.entry_bytes, keeping * hop.state_bytes
        held += np.minimum(made + keeping * made.sum(), 2 * slice_entries(limits) * graph.entry_bytes)
        # Joining the slices of a new state copies it. A recommender's last hop keeps only the top entries.
        kept = inbox * (0 if last and graph.ranked else 1 + (slices > 1))
        if self._model.streams or graph.lane_each:
            yield Stage(expanding + merging, sent, held + kept, slices)
        else:
            # Slices that are all kept cannot reuse each other's pages.
            stored, waiting = made * (slices > 1), inbox * (slices > 1)
            yield Stage(expanding + hop.paging_seconds(stored), held_bytes=held + stored)
            yield Stage(merging + hop.paging_seconds(waiting), sent, held + np.maximum(inbox, kept), slices)
        yield from [Stage(sent_bytes=np.outer(keeping, keeping) > 0)] * hop.pools
        yield Stage(held_bytes=self._scratch + inbox * (not last))

    def _packed(self, entries: NDArray[Any], hop: RecordedHop) -> NDArray[Any]:
        """The pickled bytes of blocks with this many entries, as ``Block.__reduce__`` packs them."""
        bitmap = hop.lanes * self._graph.vertices / 8
        value_bytes = _NARROW_BYTES if self._graph.outline["whole_numbers"] else 8
        return np.asarray(np.where(bitmap < 2 * entries, bitmap, 4 * entries) + entries * value_bytes)

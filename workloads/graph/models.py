"""The three processing models. They differ in where state lives and where partial sums go."""

from __future__ import annotations

from dataclasses import dataclass
from operator import attrgetter, getitem
from typing import Any

import numpy as np

from dask_ballast.workloads.graph import tasks
from dask_ballast.workloads.graph.algorithm import Hop
from dask_ballast.workloads.graph.tasks import Share, Traversal
from dask_ballast.workloads.supersteps.compiled import Array
from dask_ballast.workloads.supersteps.submitting import Held, Mapping, Superstep, at_home


@dataclass(frozen=True)
class Loaded:
    """The graph on the cluster. Workers are numbered as ``names`` lists them."""

    names: list[str]
    limits: list[int]
    fragments: list[Held]
    atlases: list[Held]
    parent: int
    vertex_count: int


class Model:
    """Adds each superstep's tasks. ``held`` is all that lives on from one superstep to the next."""

    # Whether the strategy's table says where the next frontier goes, and not where this one is processed.
    maps_ahead = False

    def __init__(self, graph: Loaded, traversal: Traversal) -> None:
        self.graph = graph
        self.traversal = traversal
        self.held: dict[tuple[str, int], Held] = {}
        # Who keeps each vertex's state.
        self.keepers = at_home(len(graph.names))

    def start(self, step: Superstep, mapping: Mapping) -> None:
        for worker in self._keeping():
            self._keep(
                step,
                "start",
                worker,
                tasks.start,
                self.traversal,
                self.graph.atlases[worker],
                self._share(worker),
            )

    def count(self, step: Superstep, hop: Hop) -> list[Held]:
        """Take the frontier's census. Returns the counts for the client, which add up."""
        graph = self.graph
        censuses = [self._census(step, worker, hop) for worker in self._keeping()]
        joined = self.held["ids", graph.parent] = self._on(step, "ids", graph.parent, tasks.join_censuses, censuses)
        return [self._on(step, "counts", graph.parent, attrgetter("counts"), joined)]

    def hop(self, step: Superstep, number: int, hop: Hop, mapping: Mapping, entries: Array) -> Array:
        """``entries`` counts the frontier by home and bucket. Returns the table by which it is processed."""
        raise NotImplementedError

    def answers(self, step: Superstep, top: int) -> list[Held]:
        algorithm = self.traversal.algorithm
        parts = [
            self._on(step, "answer", w, tasks.answer, algorithm, self.held["state", w], top) for w in self._keeping()
        ]
        if algorithm.sources != "many" or len(parts) == 1:
            return parts
        return [self._on(step, "best", self.graph.parent, tasks.best_of, parts, top)]

    def _keeping(self) -> list[int]:
        return [int(worker) for worker in np.unique(self.keepers)]

    def _share(self, worker: int) -> Share:
        return Share(self.keepers, worker)

    def _on(self, step: Superstep, name: str, worker: int, *call: Any) -> Held:
        return step.add(f"graph-{name}", self.graph.names[worker], *call)

    def _keep(self, step: Superstep, name: str, worker: int, *call: Any) -> None:
        self.held["state", worker] = self._on(step, name, worker, *call)

    def _census(self, step: Superstep, worker: int, hop: Hop) -> Held:
        state, atlas = self.held["state", worker], self.graph.atlases[worker]
        return self._on(step, "census", worker, tasks.take_census, state, atlas, hop.direction)

    def _expand(
        self,
        step: Superstep,
        hop: Hop,
        mapping: Mapping,
        target: int,
        homes: list[int],
        frontiers: list[Held],
        ids: Held,
        deliver: Array | None,
    ) -> Held:
        graph, share = self.graph, Share(mapping.table, target)
        fetched = [
            self._on(
                step,
                "rows",
                home,
                tasks.cut_rows,
                graph.fragments[home],
                graph.atlases[home],
                hop.direction,
                ids,
                share,
            )
            for home in homes
            if home != target
        ]
        return step.add(
            "graph-expand",
            graph.names[target] if mapping.pinned else None,
            tasks.expand,
            self.traversal.algorithm,
            hop,
            graph.atlases[target],
            graph.fragments[target] if target in homes else None,
            frontiers,
            fetched,
            None if deliver is None else (deliver, len(graph.names)),
        )

    def _pick(self, step: Superstep, parts: Held, at: int | None, index: int) -> Held:
        """One of a task's several results, taken out where they lie so that only it travels."""
        return step.add("graph-pick", None if at is None else self.graph.names[at], getitem, parts, index)

    def _update(self, step: Superstep, number: int, worker: int, states: list[Held], messages: list[Held]) -> None:
        atlas = self.graph.atlases[worker]
        self._keep(
            step,
            "update",
            worker,
            tasks.update,
            self.traversal,
            number,
            atlas,
            self._share(worker),
            states,
            messages,
        )

    def _deliveries(self, step: Superstep, sent: dict[int, Held], mapping: Mapping, worker: int) -> list[Held]:
        return [self._pick(step, parts, sender if mapping.pinned else None, worker) for sender, parts in sent.items()]


def _homes_by_target(table: Array, entries: Array) -> dict[int, list[int]]:
    """For each worker that has anything to process, the homes of those vertices."""
    homes: dict[int, list[int]] = {}
    for home, (row, counts) in enumerate(zip(table, entries, strict=True)):
        for target in np.unique(row[counts > 0]):
            homes.setdefault(int(target), []).append(home)
    return homes


class ForkJoin(Model):
    """The parent holds all state, hands out the frontier, and merges every partial sum."""

    def __init__(self, graph: Loaded, traversal: Traversal) -> None:
        super().__init__(graph, traversal)
        self.keepers = np.full_like(at_home(len(graph.names)), graph.parent)

    def hop(self, step: Superstep, number: int, hop: Hop, mapping: Mapping, entries: Array) -> Array:
        graph, parent = self.graph, self.graph.parent
        state, ids = self.held["state", parent], self.held.pop(("ids", parent))
        fork = self._on(
            step,
            "fork",
            parent,
            tasks.split_frontier,
            state,
            graph.atlases[parent],
            mapping.table,
            len(graph.names),
        )
        messages = [
            self._expand(step, hop, mapping, target, homes, [self._pick(step, fork, parent, target)], ids, None)
            for target, homes in _homes_by_target(mapping.table, entries).items()
        ]
        self._update(step, number, parent, [state], messages)
        return mapping.table


class Dpm(Model):
    """Distributed partitioned merge: homes hold the values and merge their own sums; the parent holds the ids."""

    def hop(self, step: Superstep, number: int, hop: Hop, mapping: Mapping, entries: Array) -> Array:
        graph = self.graph
        ids = self.held.pop(("ids", graph.parent))
        work = _homes_by_target(mapping.table, entries)
        giving = {home for target, homes in work.items() for home in homes if home != target}
        forks = {
            home: self._on(
                step,
                "fork",
                home,
                tasks.split_frontier,
                self.held["state", home],
                graph.atlases[home],
                mapping.table,
                len(graph.names),
            )
            for home in giving
        }
        sent = {}
        for target, homes in work.items():
            frontiers = [self._pick(step, forks[h], h, target) if h in giving else self.held["state", h] for h in homes]
            sent[target] = self._expand(step, hop, mapping, target, homes, frontiers, ids, self.keepers)
        for home in self._keeping():
            self._update(step, number, home, [self.held["state", home]], self._deliveries(step, sent, mapping, home))
        return mapping.table


class Pregel(Model):
    """Each vertex's state and inbox are on the worker that the strategy picks for it, and move with the table."""

    maps_ahead = True

    def start(self, step: Superstep, mapping: Mapping) -> None:
        self.keepers = mapping.table
        super().start(step, mapping)

    def count(self, step: Superstep, hop: Hop) -> list[Held]:
        for worker in self._keeping():
            self.held["ids", worker] = self._census(step, worker, hop)
        return [self._on(step, "counts", w, attrgetter("counts"), self.held["ids", w]) for w in self._keeping()]

    def hop(self, step: Superstep, number: int, hop: Hop, mapping: Mapping, entries: Array) -> Array:
        graph, before, held = self.graph, Mapping(self.keepers, mapping.pinned), self.held
        sent = {
            target: self._expand(
                step, hop, before, target, homes, [held["state", target]], held["ids", target], mapping.table
            )
            for target, homes in _homes_by_target(before.table, entries).items()
        }
        leaving = {
            int(worker): self._on(
                step,
                "move",
                worker,
                tasks.split_state,
                held["state", worker],
                graph.atlases[worker],
                mapping.table,
                len(graph.names),
            )
            for worker in np.unique(before.table[before.table != mapping.table])
        }
        self.keepers, self.held = mapping.table, {}
        for worker in self._keeping():
            states = [
                self._pick(step, leaving[old], old, worker) if old in leaving else held["state", old]
                for old in map(int, np.unique(before.table[mapping.table == worker]))
            ]
            self._update(step, number, worker, states, self._deliveries(step, sent, mapping, worker))
        return before.table


MODELS: dict[str, type[Model]] = {"fork-join": ForkJoin, "pregel": Pregel, "dpm": Dpm}

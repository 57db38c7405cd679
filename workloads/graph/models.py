"""The supersteps of the three processing models. They differ in where state lives and where partial sums go."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict

import numpy as np
from numpy.typing import NDArray

from dask_ballast.workloads.supersteps.parts import AddPart, Held, Mapping, Part, at_home, by_pair, senders


class HopCounts(TypedDict):
    step: int
    lanes: int
    entries: int
    visits: int
    edges: int


class GraphOutline(TypedDict):
    vertices: int
    whole_numbers: bool
    weighted: bool
    steps: NotRequired[list[HopCounts]]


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
    """Adds each superstep's parts. ``held`` is all that lives on from one superstep to the next."""

    # Whether the strategy's table says where the next frontier goes, and not where this one is processed.
    maps_ahead = False
    # Whether partial sums are split by keeper before they are sent.
    splits = True

    def __init__(self, graph: Loaded) -> None:
        self.graph = graph
        self.held: dict[tuple[str, int], Held] = {}
        # Who processes each vertex in this hop, and who keeps its state afterwards.
        self.table = self.keepers = at_home(len(graph.names))

    def follow(self, mapping: Mapping) -> None:
        """Take the strategy's answer, before the start and before each hop."""
        self.table, self._pinned = mapping.table, mapping.pinned

    def start(self, add: AddPart) -> None:
        self.held = {("state", w): add(Part("graph-start", w, (self.graph.atlases[w],))) for w in self._keeping()}

    def count(self, add: AddPart) -> list[Held]:
        """Take the frontier's census. Returns the counts for the client, which add up."""
        ids = self._ids(add, {w: self._of_state(add, "graph-census", w) for w in self._keeping()})
        self.held |= {("ids", worker): census for worker, census in ids.items()}
        return [add(Part("graph-counts", worker, (census,))) for worker, census in ids.items()]

    def hop(self, add: AddPart, loads: NDArray[Any]) -> None:
        """``loads`` is the frontier, by home and by the worker that processes it."""
        homes = senders(loads)
        frontiers = self._frontiers(add, homes)
        sent = {target: self._expand(add, target, its, frontiers[target]) for target, its in homes.items()}
        states, self.held = self._states(add), {}
        for worker, pieces in states.items():
            inbox = [
                add(Part("graph-pick", at, (sums,), worker, self._pinned)) if self.splits else sums
                for at, sums in sent.items()
            ]
            self.held["state", worker] = add(Part("graph-update", worker, (pieces, self.graph.atlases[worker], inbox)))

    def answers(self, add: AddPart, ranked: bool) -> list[Held]:
        parts = [add(Part("graph-answer", w, (self.held["state", w],))) for w in self._keeping()]
        return [add(Part("graph-best", self.graph.parent, (parts,)))] if ranked and len(parts) > 1 else parts

    def _keeping(self) -> list[int]:
        return [int(worker) for worker in np.unique(self.keepers)]

    def _of_state(self, add: AddPart, phase: str, worker: int) -> Held:
        return add(Part(phase, worker, (self.held["state", worker], self.graph.atlases[worker])))

    def _piece(self, add: AddPart, split: dict[int, Held], at: int, to: int) -> Held:
        """A share is taken out where it lies, so that only it travels. A state that was not split goes whole."""
        return add(Part("graph-pick", at, (split[at],), to)) if at in split else self.held["state", at]

    def _expand(self, add: AddPart, target: int, homes: list[int], frontiers: list[Held]) -> Held:
        graph = self.graph
        ids = self.held["ids", target if self.maps_ahead else graph.parent]
        fetched = [
            add(Part("graph-rows", home, (graph.fragments[home], graph.atlases[home], ids), target))
            for home in homes
            if home != target
        ]
        inputs = (graph.atlases[target], frontiers, graph.fragments[target] if target in homes else None, fetched)
        return add(Part("graph-expand", target, inputs, pinned=self._pinned))

    def _ids(self, add: AddPart, censuses: dict[int, Held]) -> dict[int, Held]:
        """The frontier's ids, by the worker that holds them."""
        return {self.graph.parent: add(Part("graph-ids", self.graph.parent, (list(censuses.values()),)))}

    def _frontiers(self, add: AddPart, homes: dict[int, list[int]]) -> dict[int, list[Held]]:
        """For each worker that has anything to process, the results that hold its part of the frontier."""
        raise NotImplementedError

    def _states(self, add: AddPart) -> dict[int, list[Held]]:
        """Each keeper's pieces of the state."""
        return {worker: [self.held["state", worker]] for worker in self._keeping()}


class ForkJoin(Model):
    """The parent holds all state, hands out the frontier, and merges every partial sum."""

    splits = False

    def __init__(self, graph: Loaded) -> None:
        super().__init__(graph)
        self.keepers = np.full_like(self.table, graph.parent)

    def _frontiers(self, add: AddPart, homes: dict[int, list[int]]) -> dict[int, list[Held]]:
        parent = self.graph.parent
        forks = {parent: self._of_state(add, "graph-fork", parent)}
        return {target: [self._piece(add, forks, parent, target)] for target in homes}


class Dpm(Model):
    """Distributed partitioned merge: homes hold the values and merge their own sums; the parent holds the ids."""

    def _frontiers(self, add: AddPart, homes: dict[int, list[int]]) -> dict[int, list[Held]]:
        giving = sorted({home for target, its in homes.items() for home in its if home != target})
        forks = {home: self._of_state(add, "graph-fork", home) for home in giving}
        return {target: [self._piece(add, forks, home, target) for home in its] for target, its in homes.items()}


class Pregel(Model):
    """Each vertex's state and inbox are on the worker that the strategy picks for it, and move with the table."""

    maps_ahead = True

    def follow(self, mapping: Mapping) -> None:
        self.table, self.keepers, self._pinned = self.keepers, mapping.table, mapping.pinned

    def _ids(self, add: AddPart, censuses: dict[int, Held]) -> dict[int, Held]:
        return censuses

    def _frontiers(self, add: AddPart, homes: dict[int, list[int]]) -> dict[int, list[Held]]:
        return {target: [self.held["state", target]] for target in homes}

    def _states(self, add: AddPart) -> dict[int, list[Held]]:
        losing = np.unique(self.table[self.table != self.keepers]).tolist()
        leaving = {old: self._of_state(add, "graph-move", old) for old in losing}
        moves = senders(by_pair(self.keepers, np.ones(self.table.shape), origins=self.table))
        return {new: [self._piece(add, leaving, old, new) for old in olds] for new, olds in moves.items()}


MODELS: dict[str, type[Model]] = {"fork-join": ForkJoin, "pregel": Pregel, "dpm": Dpm}

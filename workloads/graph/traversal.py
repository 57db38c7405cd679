"""One worker's part in a traversal. All workers run this at once, and meet only through their ``Link``."""

from __future__ import annotations

import itertools
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from dask_ballast.monitor.memory.peaks import process_meter
from dask_ballast.workloads.graph import kernels
from dask_ballast.workloads.graph.algorithm import Algorithm, Hop, Scope, State
from dask_ballast.workloads.graph.block import Block, accumulators_kept, merged, stacked
from dask_ballast.workloads.graph.census import HopCommand, Pairs, add_up, take_census
from dask_ballast.workloads.graph.expanding import Expander, cut_rows
from dask_ballast.workloads.graph.fragment import NO_ROWS, Atlas, Fragment, NeighbourLists
from dask_ballast.workloads.graph.models import MODELS, Routes, Table
from dask_ballast.workloads.graph.sizing import demand, lane_cuts
from dask_ballast.workloads.supersteps.compiled import Array, first_of_each

if TYPE_CHECKING:
    from dask_ballast.workloads.supersteps.link import Link

_T = TypeVar("_T")
# No further batch begins in a round this old, so that a death costs little of the work done.
_ROUND_SECONDS = 2.0
# Less overflow than this does not slow a batch.
_OVERFLOW_BYTES = 2**24
# A slice of the partial sums for each keeper, and what its lanes could not send.
_Sums = tuple[dict[int, Block], Array]


@dataclass(frozen=True)
class TraversalSpec:
    algorithm: Algorithm
    model: str
    parent: int
    top: int
    # Empty for an algorithm that has no source.
    sources: Array
    batch: int


def traverse(link: Link, fragment: Fragment, atlas: Atlas, task: TraversalSpec) -> tuple[list[Block | None], bool]:
    """This worker's part of each answer, for as many batches as the round has time for, and whether it overflowed."""
    walker, answers, began, meter = _Walker(link, fragment, atlas, task), [], link.now(), process_meter()
    overflowed = False
    with accumulators_kept():
        for at in range(0, max(1, len(task.sources)), task.batch):
            if at:
                shrink = any(link.gather(overflowed, task.parent)) and task.batch > 1
                if link.broadcast(shrink or link.now() - began > _ROUND_SECONDS, task.parent):
                    break
            with meter.span() as span:
                answers.append(walker.run(task.sources[at : at + task.batch]))
            overflowed = span.peak_overflow_bytes - span.overflow_before_bytes > _OVERFLOW_BYTES
    return answers, overflowed


class _Walker:
    def __init__(self, link: Link, fragment: Fragment, atlas: Atlas, task: TraversalSpec) -> None:
        self._link, self._fragment, self._atlas, self._task = link, fragment, atlas, task
        self._algorithm, self._model = task.algorithm, MODELS[task.model]
        self._expander = Expander(fragment, atlas, task.algorithm)
        self._owners_of: dict[bytes, Array] = {}
        self._updates = itertools.count()
        # Of the superstep, for ``run.steps`` and the forecast.
        self._counts: Counter[str] = Counter()

    def run(self, sources: Array) -> Block | None:
        link, algorithm, parent = self._link, self._algorithm, self._task.parent
        sources = np.arange(len(self._atlas.home)) if algorithm.sources == "each" else sources
        self._lanes, ones = max(1, len(sources)), np.ones(len(sources), algorithm.dtype)
        self._seeds = Block(np.minimum(np.arange(self._lanes + 1), len(sources)), sources.astype(np.int32), ones)
        self._table = link.broadcast(self._ask(0, np.zeros(link.size)) if link.rank == parent else None, parent)
        self._keepers = self._model.keepers(self._table, parent)
        self._keeping: list[int] = np.unique(self._keepers).tolist()
        # Empty on a worker that keeps nothing.
        self._state = algorithm.start(self._scope(0, self._lanes)) if link.rank in self._keeping else {}
        self._ranked = False
        for number in itertools.count():
            if not (hop := algorithm.hop(number)):
                break
            self._end_step()
            if not (order := self._order(hop)):
                break
            self._hop(number, hop, order)
        answer = self._answer()
        self._end_step()
        return answer

    def _end_step(self) -> None:
        self._link.end_step(**self._counts)
        self._counts.clear()

    def _order(self, hop: Hop) -> HopCommand | None:
        """None once the frontier is empty."""
        link, parent, order = self._link, self._task.parent, None
        own = take_census(self._state, self._atlas, hop.direction) if self._state else None
        if censuses := [census for census in link.gather(own, parent) if census]:
            counts, lane_visits = add_up(censuses, link.size)
            entries, visits, edges = counts.sum(axis=(1, 2)).tolist()
            if entries:
                table = self._ask(entries, counts[1].sum(axis=1))
                flows = self._model.routes(self._keepers, table, parent).flows(counts[0], np.ones(table.shape))
                cuts = [0, self._lanes]
                if self._lanes > 1 and all(census.by_lane for census in censuses):
                    cuts = lane_cuts(lane_visits, len(self._atlas.home), flows, link.roster.limits)
                order = tuple(HopCommand.of(None if table is self._table else table, flows, cuts))
                self._counts.update(lanes=self._lanes, entries=entries, visits=visits, edges=edges)
        return HopCommand(*told) if (told := link.broadcast(order, parent)) else None

    def _ask(self, entries: int, visits: Array) -> Table:
        roster, cells = self._link.roster, self._lanes * len(self._atlas.home)
        wanted = demand(roster.homes, roster.limits, self._model, cells, entries, visits)
        return self._link.map_buckets(wanted).table

    def _hop(self, number: int, hop: Hop, order: HopCommand) -> None:
        self._table = self._table if order.table is None else order.table
        routes = self._model.routes(self._keepers, self._table, self._task.parent)
        own = {"frontier": self._state["frontier"]} if self._state else {}
        frontier = self._moved(own, routes.processors, order.frontier).get("frontier")
        self._expander.use(hop.direction, self._fetch(frontier, hop.direction, order.rows))
        self._follow(routes, order.state)
        slices, working = list(itertools.pairwise(order.cuts)), sorted({to for _, to in order.rows})
        # Lanes for every vertex would never fit at once.
        held = iter if self._model.streams or self._algorithm.sources == "each" else _all_first
        sums = held(self._expand(frontier.between(*lanes), hop) if frontier else None for lanes in slices)
        inboxes = held(self._merge(next(sums), working) for _ in slices)
        self._update(number, slices, inboxes)
        self._expander.use(hop.direction, NO_ROWS)

    def _follow(self, routes: Routes, pairs: Pairs) -> None:
        self._state = self._moved(self._state, routes.keepers, pairs)
        self._keepers, self._keeping = routes.keepers, sorted({to for _, to in pairs})

    def _moved(self, blocks: State, table: Table, pairs: Pairs) -> State:
        """What the table gives this worker, of everyone's blocks."""
        rank = self._link.rank
        targets = [to for source, to in pairs if source == rank]
        if all(source == to for source, to in pairs):
            return blocks if targets else {}
        pieces = {name: self._split(block, table, targets) for name, block in blocks.items()}
        got = self._trade(pairs, lambda to: {name: its[to] for name, its in pieces.items()})
        return {name: _joined([part[name] for part in got.values()]) for name in next(iter(got.values()), ())}

    def _fetch(self, frontier: Block | None, direction: str, pairs: Pairs) -> NeighbourLists:
        """The rows of the frontier's vertices that have other homes."""
        if not (away := [(home, to) for home, to in pairs if home != to]):
            return NO_ROWS
        vertices = _distinct(frontier, len(self._atlas.home)) if frontier else np.empty(0, np.int32)
        homes = self._atlas.home[vertices]
        asked = self._trade([(to, home) for home, to in away], lambda home: Block.of(vertices[homes == home], 0))
        got = self._trade(away, lambda to: cut_rows(self._fragment[direction], asked[to].vertices))
        return NeighbourLists.joined(list(got.values()))

    def _expand(self, frontier: Block, hop: Hop) -> _Sums:
        self._link.check()
        sums, stranded, visits = self._expander.expand(frontier, hop)
        self._counts.update(items=len(frontier), work=visits, sums=len(sums))
        return self._split(sums, self._keepers, self._keeping), stranded

    def _merge(self, sums: _Sums | None, working: list[int]) -> tuple[Block, Array] | None:
        """Send one slice of partial sums, and merge those for this worker."""
        rank, (blocks, stranded) = self._link.rank, sums or ({}, np.empty(0))
        pairs = [(source, rank) for source in working if source != rank] if rank in self._keeping else []
        pairs += [(rank, to) for to in blocks]
        if not (got := list(self._trade(pairs, lambda to: (blocks.pop(to), stranded)).values())):
            return None
        inbox = merged([block for block, _ in got], self._algorithm.combine, np.dtype(self._algorithm.dtype))
        return inbox, np.asarray(sum(its for _, its in got))

    def _update(self, number: int, slices: list[tuple[int, int]], inboxes: Iterator[Any]) -> None:
        algorithm, before, states = self._algorithm, self._state, []
        # Of a recommender's last and often largest frontier, only the best of each slice need be kept.
        self._ranked = algorithm.sources == "many" and not algorithm.hop(number + 1)
        for start, stop in slices:
            pools = next(self._updates)
            if got := next(inboxes):
                state = before if len(slices) == 1 else {name: b.between(start, stop) for name, b in before.items()}
                state = algorithm.update(number, self._scope(start, stop, pools), state, *got)
                self._counts.update(state_bytes=sum(block.__sizeof__() for block in state.values()))
                states.append({"frontier": self._best(state)} if self._ranked else dict(state))
                del got, state
        self._state = before = {}
        self._state = {name: stacked([state.pop(name) for state in states]) for name in [*(states or [{}])[0]]}
        if self._state and not self._ranked:
            self._state = algorithm.settle(self._state)

    def _best(self, state: State) -> Block:
        return self._algorithm.answer(state).top(self._task.top, but=state.get("known"))

    def _answer(self) -> Block | None:
        state, self._state = self._state, {}
        if self._algorithm.sources != "many":
            return self._algorithm.answer(state) if state else None
        own = None if not state else state["frontier"] if self._ranked else self._best(state)
        blocks = [block for block in self._link.gather(own, self._task.parent) if block is not None]
        return _joined(blocks).top(self._task.top) if blocks else None

    def _scope(self, start: int, stop: int, pools: int | None = None) -> Scope:
        link, keeping, owners = self._link, self._keeping, self._owners(self._keepers)
        seeds, calls = self._seeds.between(start, stop), itertools.count()

        def pooled(value: Any) -> list[Any]:
            link.send(keeping, tag := f"pool {pools} {next(calls)}", value)
            got = dict(link.receive(tag) for _ in keeping)
            return [got[keeper] for keeper in keeping]

        def vertices() -> Array:
            return np.flatnonzero(owners == link.rank).astype(np.int32)

        return Scope(len(owners), seeds.where(owners[seeds.vertices] == link.rank), vertices, pooled)

    def _trade(self, pairs: Pairs, make: Callable[[int], _T]) -> dict[int, _T]:
        """One message along each pair. They are returned by sender, so that sums never depend on who was first."""
        link, got = self._link, dict[int, _T]()
        targets = sorted((to for source, to in pairs if source == link.rank), key=lambda to: (to <= link.rank, to))
        sources = [source for source, to in pairs if to == link.rank]
        link.exchange(((to, make(to), True) for to in targets), got.__setitem__, sources)
        return dict(sorted(got.items()))

    def _split(self, block: Block, table: Table, targets: list[int]) -> dict[int, Block]:
        if len(targets) < 2:
            return dict.fromkeys(targets, block)
        pieces = block.split(self._owners(table), self._link.size)
        return {to: pieces[to] for to in targets}

    def _owners(self, table: Table) -> Array:
        """Each vertex's worker. A hop uses at most two tables."""
        key, atlas = table.tobytes(), self._atlas
        if (owners := self._owners_of.pop(key, None)) is None:
            at_home = (table == np.arange(len(table))[:, None]).all()
            owners = atlas.home if at_home else kernels.owners(atlas.home, atlas.bucket, table)
        self._owners_of = dict([*self._owners_of.items()][-1:]) | {key: owners}
        return owners


def _all_first(items: Iterable[_T]) -> Iterator[_T]:
    """Makes all before it yields any, and lets go of each as it does."""
    made = deque(items)
    while made:
        yield made.popleft()


def _joined(blocks: list[Block]) -> Block:
    """Blocks with no vertex in common, as one. Taking the least keeps the zeros that a sum would drop."""
    return merged(blocks, "min", np.result_type(*(block.values for block in blocks)))


def _distinct(block: Block, vertex_count: int) -> Array:
    if block.lanes == 1:
        return block.vertices
    if len(block) * 64 < vertex_count:
        return np.asarray((ordered := np.sort(block.vertices))[first_of_each(ordered)])
    seen = np.zeros(vertex_count, bool)
    seen[block.vertices] = True
    return np.flatnonzero(seen).astype(np.int32)

"""One worker's task in a traversal. All workers run it at once, and communicate only through their ``Link``.

In each hop, workers send their frontier to the workers that expand it, fetch any neighbour lists they lack, and send
partial sums to the keepers of the target vertices, which update the state. ``models`` defines the roles.
"""

from __future__ import annotations

import itertools
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from dask_ballast.monitor.memory.peaks import process_meter
from dask_ballast.workloads.graph import kernels
from dask_ballast.workloads.graph.algorithm import Algorithm, Hop, Scope, State
from dask_ballast.workloads.graph.block import Block, merged, reusing_accumulators, stacked
from dask_ballast.workloads.graph.census import HopCommand, Pairs, add_up, take_census
from dask_ballast.workloads.graph.expanding import Expander, cut_rows
from dask_ballast.workloads.graph.fragment import NO_ROWS, Fragment, NeighbourLists, VertexInfo
from dask_ballast.workloads.graph.models import MODELS, Routes, Table
from dask_ballast.workloads.graph.sizing import demand, lane_cuts
from dask_ballast.workloads.supersteps.compiled import Array, first_of_each

if TYPE_CHECKING:
    from dask_ballast.workloads.supersteps.link import Link

_T = TypeVar("_T")
# No new batch starts once a round has run this long, so that a worker's death loses little work.
_ROUND_SECONDS = 2.0
# Less overflow than this does not slow a batch.
_OVERFLOW_BYTES = 2**24
# One slice of the partial sums, split by keeper, and each lane's sum at vertices without edges.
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


def traverse(
    link: Link, fragment: Fragment, vertex_info: VertexInfo, task: TraversalSpec
) -> tuple[list[Block | None], bool]:
    """Run batches until the round's time is up.

    Returns this worker's block of each answer, and whether the last batch overflowed to disk.
    """
    traversal, answers, began, meter = _Traversal(link, fragment, vertex_info, task), [], link.now(), process_meter()
    overflowed = False
    with reusing_accumulators():
        for at in range(0, max(1, len(task.sources)), task.batch):
            if at:
                shrink = any(link.gather(overflowed, task.parent)) and task.batch > 1
                if link.broadcast(shrink or link.now() - began > _ROUND_SECONDS, task.parent):
                    break
            with meter.span() as span:
                answers.append(traversal.run(task.sources[at : at + task.batch]))
            overflowed = span.peak_overflow_bytes - span.overflow_before_bytes > _OVERFLOW_BYTES
    return answers, overflowed


class _Traversal:
    def __init__(self, link: Link, fragment: Fragment, vertex_info: VertexInfo, task: TraversalSpec) -> None:
        self._link, self._fragment, self._vertex_info, self._task = link, fragment, vertex_info, task
        self._algorithm, self._model = task.algorithm, MODELS[task.model]
        self._expander = Expander(fragment, vertex_info, task.algorithm)
        self._owners_of: dict[bytes, Array] = {}
        self._updates = itertools.count()
        # The current superstep's counts, for ``run.steps`` and the forecast.
        self._counts: Counter[str] = Counter()

    def run(self, sources: Array) -> Block | None:
        link, algorithm, parent = self._link, self._algorithm, self._task.parent
        sources = np.arange(len(self._vertex_info.home)) if algorithm.sources == "each" else sources
        self._lanes, ones = max(1, len(sources)), np.ones(len(sources), algorithm.dtype)
        self._seeds = Block(np.minimum(np.arange(self._lanes + 1), len(sources)), sources.astype(np.int32), ones)
        self._table = link.broadcast(
            self._ask_strategy(0, np.zeros(link.size)) if link.rank == parent else None, parent
        )
        self._keepers = self._model.keepers(self._table, parent)
        self._keeping: list[int] = np.unique(self._keepers).tolist()
        # The state is empty on a worker that is no keeper.
        self._state = algorithm.start(self._scope(0, self._lanes)) if link.rank in self._keeping else {}
        self._ranked = False
        for number in itertools.count():
            if not (hop := algorithm.hop(number)):
                break
            self._end_step()
            if not (command := self._plan_hop(hop)):
                break
            self._hop(number, hop, command)
        answer = self._answer()
        self._end_step()
        return answer

    def _end_step(self) -> None:
        self._link.end_step(**self._counts)
        self._counts.clear()

    @contextmanager
    def _timed(self, count: str) -> Iterator[None]:
        began = time.thread_time_ns()
        yield
        self._counts[count] += time.thread_time_ns() - began

    def _plan_hop(self, hop: Hop) -> HopCommand | None:
        """Plan the next hop on the parent and broadcast it. Returns None once the frontier is empty."""
        link, parent, command = self._link, self._task.parent, None
        own = take_census(self._state, self._vertex_info, hop.direction) if self._state else None
        if censuses := [census for census in link.gather(own, parent) if census]:
            counts, lane_visits = add_up(censuses, link.size)
            entries, visits, edges = counts.sum(axis=(1, 2)).tolist()
            if entries:
                table = self._ask_strategy(entries, counts[1].sum(axis=1))
                flows = self._model.routes(self._keepers, table, parent).flows(counts[0], np.ones(table.shape))
                cuts = [0, self._lanes]
                if self._lanes > 1 and all(census.by_lane for census in censuses):
                    cuts = lane_cuts(lane_visits, len(self._vertex_info.home), flows, link.roster.limits)
                command = tuple(HopCommand.of(None if table is self._table else table, flows, cuts))
                self._counts.update(lanes=self._lanes, entries=entries, visits=visits, edges=edges)
        return HopCommand(*received) if (received := link.broadcast(command, parent)) else None

    def _ask_strategy(self, entries: int, visits: Array) -> Table:
        roster, cells = self._link.roster, self._lanes * len(self._vertex_info.home)
        wanted = demand(roster.homes, roster.limits, self._model, cells, entries, visits)
        return self._link.map_buckets(wanted).table

    def _hop(self, number: int, hop: Hop, command: HopCommand) -> None:
        self._table = self._table if command.table is None else command.table
        routes = self._model.routes(self._keepers, self._table, self._task.parent)
        own = {"frontier": self._state["frontier"]} if self._state else {}
        with self._timed("moving_ns"):
            frontier = self._shuffled(own, routes.processors, command.frontier).get("frontier")
            self._expander.use(hop.direction, self._fetch(frontier, hop.direction, command.rows))
            self._move_state(routes, command.state)
        slices, working = list(itertools.pairwise(command.cuts)), sorted({to for _, to in command.rows})
        # With a lane for every vertex, the slices never fit in memory together, so they are always streamed.
        evaluate = iter if self._model.streams or self._algorithm.sources == "each" else _materialized
        sums = evaluate(self._expand(frontier.between(*lanes), hop) if frontier else None for lanes in slices)
        inboxes = evaluate(self._merge(next(sums), working) for _ in slices)
        self._update(number, slices, inboxes)
        self._expander.use(hop.direction, NO_ROWS)

    def _move_state(self, routes: Routes, pairs: Pairs) -> None:
        self._state = self._shuffled(self._state, routes.keepers, pairs)
        self._keepers, self._keeping = routes.keepers, sorted({to for _, to in pairs})

    def _shuffled(self, blocks: State, table: Table, pairs: Pairs) -> State:
        """Shuffle all workers' blocks by ``table``, and return this worker's share."""
        rank = self._link.rank
        targets = [to for source, to in pairs if source == rank]
        if all(source == to for source, to in pairs):
            return blocks if targets else {}
        pieces = {name: self._split(block, table, targets) for name, block in blocks.items()}
        incoming = self._exchange(pairs, lambda to: {name: by_worker[to] for name, by_worker in pieces.items()})
        return {name: _joined([part[name] for part in incoming.values()]) for name in next(iter(incoming.values()), ())}

    def _fetch(self, frontier: Block | None, direction: str, pairs: Pairs) -> NeighbourLists:
        """Fetch the neighbour lists of frontier vertices whose home is another worker."""
        if not (away := [(home, to) for home, to in pairs if home != to]):
            return NO_ROWS
        vertices = _distinct(frontier, len(self._vertex_info.home)) if frontier else np.empty(0, np.int32)
        homes = self._vertex_info.home[vertices]
        asked = self._exchange([(to, home) for home, to in away], lambda home: Block.of(vertices[homes == home], 0))
        incoming = self._exchange(away, lambda to: cut_rows(self._fragment[direction], asked[to].vertices))
        return NeighbourLists.joined(list(incoming.values()))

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
        if not (incoming := list(self._exchange(pairs, lambda to: (blocks.pop(to), stranded)).values())):
            return None
        inbox = merged([block for block, _ in incoming], self._algorithm.combine, np.dtype(self._algorithm.dtype))
        return inbox, np.asarray(sum(unsent for _, unsent in incoming))

    def _update(self, number: int, slices: list[tuple[int, int]], inboxes: Iterator[Any]) -> None:
        algorithm, before, states = self._algorithm, self._state, []
        # A recommender's last frontier is often its largest, and only each slice's top entries are needed.
        self._ranked = algorithm.sources == "many" and not algorithm.hop(number + 1)
        for start, stop in slices:
            update_number = next(self._updates)
            if incoming := next(inboxes):
                state = before if len(slices) == 1 else {name: b.between(start, stop) for name, b in before.items()}
                with self._timed("update_ns"):
                    state = algorithm.update(number, self._scope(start, stop, update_number), state, *incoming)
                    states.append({"frontier": self._best(state)} if self._ranked else dict(state))
                self._counts.update(state_bytes=sum(block.__sizeof__() for block in state.values()))
                del incoming, state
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

    def _scope(self, start: int, stop: int, update_number: int | None = None) -> Scope:
        link, keeping, owners = self._link, self._keeping, self._owners(self._keepers)
        seeds, calls = self._seeds.between(start, stop), itertools.count()

        def all_gather(value: Any) -> list[Any]:
            self._counts.update(pools=link.rank == keeping[0])
            link.send(keeping, tag := f"pool {update_number} {next(calls)}", value)
            incoming = dict(link.receive(tag) for _ in keeping)
            return [incoming[keeper] for keeper in keeping]

        def vertices() -> Array:
            return np.flatnonzero(owners == link.rank).astype(np.int32)

        return Scope(len(owners), seeds.where(owners[seeds.vertices] == link.rank), vertices, all_gather)

    def _exchange(self, pairs: Pairs, make: Callable[[int], _T]) -> dict[int, _T]:
        """Send ``make(receiver)`` along each pair. The result is sorted by sender, so that sums are deterministic."""
        link, incoming = self._link, dict[int, _T]()
        targets = sorted((to for source, to in pairs if source == link.rank), key=lambda to: (to <= link.rank, to))
        sources = [source for source, to in pairs if to == link.rank]
        link.exchange(((to, make(to), True) for to in targets), incoming.__setitem__, sources)
        return dict(sorted(incoming.items()))

    def _split(self, block: Block, table: Table, targets: list[int]) -> dict[int, Block]:
        if len(targets) < 2:
            return dict.fromkeys(targets, block)
        pieces = block.split(self._owners(table), self._link.size)
        return {to: pieces[to] for to in targets}

    def _owners(self, table: Table) -> Array:
        """Each vertex's worker under ``table``. The last two are cached, since a hop uses at most two tables."""
        key, vertex_info = table.tobytes(), self._vertex_info
        if (owners := self._owners_of.pop(key, None)) is None:
            at_home = (table == np.arange(len(table))[:, None]).all()
            owners = vertex_info.home if at_home else kernels.owners(vertex_info.home, vertex_info.bucket, table)
        self._owners_of = dict([*self._owners_of.items()][-1:]) | {key: owners}
        return owners


def _materialized(items: Iterable[_T]) -> Iterator[_T]:
    """Compute all items before yielding any, and drop the reference to each as it is yielded."""
    made = deque(items)
    while made:
        yield made.popleft()


def _joined(blocks: list[Block]) -> Block:
    """Merge blocks that share no vertex. Combining by "min" keeps the zeros that "sum" would drop."""
    return merged(blocks, "min", np.result_type(*(block.values for block in blocks)))


def _distinct(block: Block, vertex_count: int) -> Array:
    if block.lanes == 1:
        return block.vertices
    if len(block) * 64 < vertex_count:
        return np.asarray((ordered := np.sort(block.vertices))[first_of_each(ordered)])
    seen = np.zeros(vertex_count, bool)
    seen[block.vertices] = True
    return np.flatnonzero(seen).astype(np.int32)

"""What the workers do in a traversal. The processing models differ only in how they wire these up."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from dask_ballast.mapping.strategies.strategy import BUCKETS
from dask_ballast.workloads.graph import kernels
from dask_ballast.workloads.graph.algorithm import Algorithm, Hop, Scope, State
from dask_ballast.workloads.graph.block import Accumulator, Block, merged
from dask_ballast.workloads.graph.fragment import NO_ROWS, Atlas, Fragment, Rows
from dask_ballast.workloads.supersteps.compiled import Array, ranges

_INT32_MAX = np.iinfo(np.int32).max


@dataclass(frozen=True)
class Share:
    """The vertices that ``table``, an array of homes by buckets, gives to one worker."""

    table: Array
    worker: int

    def holds(self, atlas: Atlas, vertices: Array) -> Array:
        return np.asarray(self.table[atlas.home[vertices], atlas.bucket[vertices]] == self.worker)


@dataclass(frozen=True)
class Traversal:
    algorithm: Algorithm
    # One per lane; empty for an algorithm that has no source.
    sources: Array

    def scope(self, atlas: Atlas, share: Share) -> Scope:
        count = len(self.sources)
        indptr = np.arange(count + 1) if count else np.zeros(2, np.int64)
        seeds = Block(indptr, self.sources.astype(np.int32), np.ones(count, self.algorithm.dtype))

        def vertices() -> Array:
            return np.flatnonzero(_owners(atlas, share.table) == share.worker).astype(np.int32)

        return Scope(len(atlas.home), seeds.where(share.holds(atlas, seeds.vertices)), vertices)


@dataclass(frozen=True)
class Message:
    """Partial sums, combined by their sender."""

    block: Block
    stranded: Array

    def __sizeof__(self) -> int:
        return self.block.__sizeof__()


@dataclass(frozen=True)
class Census:
    """The ids in a frontier, and the entries, edge visits and distinct edges in each home's buckets."""

    bitmap: Array
    counts: Array

    def __sizeof__(self) -> int:
        return self.bitmap.nbytes + self.counts.nbytes


def start(atlas: Atlas, traversal: Traversal, share: Share) -> State:
    return traversal.algorithm.start(traversal.scope(atlas, share))


def take_census(state: State, atlas: Atlas, direction: str) -> Census:
    uses, counts = np.zeros(len(atlas.home), np.int32), np.zeros((3, atlas.homes, BUCKETS), np.int64)
    kernels.census(state["frontier"].vertices, atlas.home, atlas.bucket, atlas.degrees[direction], uses, counts)
    return Census(np.packbits(uses > 0), counts)


def join_censuses(parts: list[Census]) -> Census:
    return Census(np.bitwise_or.reduce([part.bitmap for part in parts]), np.sum([p.counts for p in parts], axis=0))


def cut_rows(fragment: Fragment, atlas: Atlas, census: Census, direction: str, share: Share) -> Rows:
    """Only the rows that another worker needs: it must never depend on the whole fragment."""
    rows = fragment[direction]
    active = np.flatnonzero(np.unpackbits(census.bitmap)[rows.vertices])
    chosen = active[share.holds(atlas, rows.vertices[active])]
    indptr, edges = ranges(rows.indptr, chosen)
    weights = rows.weights[edges] if len(rows.weights) else rows.weights
    return Rows(rows.vertices[chosen], indptr, rows.neighbours[edges], weights)


def split_frontier(state: State, atlas: Atlas, table: Array, parts: int) -> list[Block]:
    return state["frontier"].split(_owners(atlas, table), parts)


def split_state(state: State, atlas: Atlas, table: Array, parts: int) -> list[State]:
    owners = _owners(atlas, table)
    pieces = {name: block.split(owners, parts) for name, block in state.items()}
    return [{name: blocks[part] for name, blocks in pieces.items()} for part in range(parts)]


def expand(
    atlas: Atlas,
    frontiers: list[Block | State],
    fragment: Fragment | None,
    fetched: list[Rows],
    algorithm: Algorithm,
    hop: Hop,
    deliver: tuple[Array, int] | None,
) -> Message | list[Message]:
    """One hop from a worker's share of the frontier: one message, or one per worker of ``deliver``'s table."""
    blocks = [part if isinstance(part, Block) else part["frontier"] for part in frontiers]
    frontier = _gathered(blocks, np.dtype(algorithm.dtype))
    degrees, stranded = atlas.degrees[hop.direction], np.zeros(frontier.lanes)
    if hop.divided:
        own = degrees[frontier.vertices]
        dead_ends = frontier.where(own == 0)
        stranded += np.bincount(dead_ends.per_entry(np.arange(frontier.lanes)), dead_ends.values, frontier.lanes)
        frontier = frontier.with_values(frontier.values / np.maximum(own, 1))
    sums = _spread(algorithm, frontier, degrees, fragment[hop.direction] if fragment else NO_ROWS, Rows.joined(fetched))
    if deliver is None:
        return Message(sums, stranded)
    return [Message(block, stranded) for block in sums.split(_owners(atlas, deliver[0]), deliver[1])]


def update(
    states: list[State], atlas: Atlas, messages: list[Message], traversal: Traversal, step: int, share: Share
) -> State:
    algorithm = traversal.algorithm
    state = {name: _gathered([part[name] for part in states], block.values.dtype) for name, block in states[0].items()}
    inbox = merged([message.block for message in messages], algorithm.combine, np.dtype(algorithm.dtype))
    stranded = np.sum([message.stranded for message in messages], axis=0)
    return algorithm.update(step, traversal.scope(atlas, share), state, inbox, stranded)


def answer(state: State, algorithm: Algorithm, top: int) -> Block:
    block = algorithm.answer(state)
    return block.top(top, but=state.get("known")) if algorithm.sources == "many" else block


def best_of(blocks: list[Block], top: int) -> Block:
    return _gathered(blocks, blocks[0].values.dtype).top(top)


def _gathered(blocks: list[Block], dtype: np.dtype[Any]) -> Block:
    """Blocks with no vertex in common, as one. Taking the least keeps the zeros that a sum would drop."""
    return merged(blocks, "min", dtype)


def _owners(atlas: Atlas, table: Array) -> Array:
    at_home = (table == np.arange(len(table))[:, None]).all()
    return atlas.home if at_home else kernels.owners(atlas.home, atlas.bucket, table)


def _spread(algorithm: Algorithm, frontier: Block, degrees: Array, own: Rows, fetched: Rows) -> Block:
    start_of = np.empty(len(degrees), np.int64)
    start_of[own.vertices] = own.indptr[:-1]
    start_of[fetched.vertices] = fetched.indptr[:-1] + len(own.neighbours)
    visits = kernels.lane_visits(frontier.indptr, frontier.vertices, degrees)
    dtype = _narrowest(algorithm, frontier)
    sums = Accumulator(len(degrees), visits, algorithm.combine, dtype)
    kernels.expand(
        frontier.arrays,
        visits,
        start_of,
        degrees,
        (own.neighbours, fetched.neighbours),
        (own.weights, fetched.weights),
        algorithm.combine == "min",
        algorithm.weighted,
        sums.sums,
        sums.nothing,
        sums.out,
    )
    return sums.block()


def _narrowest(algorithm: Algorithm, frontier: Block) -> np.dtype[Any]:
    """32 bits where no partial result can need more, which halves the values on the wire and in the cache."""
    if frontier.values.dtype.kind != "i" or algorithm.weighted:
        return frontier.values.dtype
    largest = max(int(frontier.values.max(initial=0)), -int(frontier.values.min(initial=0)))
    senders = 1 if algorithm.combine == "min" else int(np.diff(frontier.indptr).max())
    return np.dtype(np.int32 if largest * senders < _INT32_MAX else np.int64)

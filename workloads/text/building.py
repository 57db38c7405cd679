"""Wires up the tasks that build the index, in each layout."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from operator import attrgetter, getitem
from typing import Any

import numpy as np

from dask_ballast.workloads.supersteps.compiled import Array, ranges
from dask_ballast.workloads.supersteps.parts import Held
from dask_ballast.workloads.supersteps.submitting import Superstep
from dask_ballast.workloads.text import indexing
from dask_ballast.workloads.text.analyzer import Analyzer
from dask_ballast.workloads.text.broker import Lexicon
from dask_ballast.workloads.text.corpus import Corpus
from dask_ballast.workloads.text.indexing import Vocabulary
from dask_ballast.workloads.text.shard import Postings, Shard


@dataclass(frozen=True)
class IndexSpec:
    corpus: Corpus
    documents: int
    analyzer: Analyzer
    layout: str
    hashed: bool
    block: int
    k1: float
    b: float
    top: int
    seed: int


def add_index(step: Superstep, spec: IndexSpec, names: list[str], largest: str) -> tuple[list[Held], Held]:
    """Add the tasks. Returns each worker's shard, and the broker's lexicon."""
    workers = len(names)

    def on_each(name: str, function: Any, inputs: list[Held], *shared: Any) -> list[Held]:
        return [
            step.add(f"index-{name}", worker, function, own, *shared) for worker, own in zip(names, inputs, strict=True)
        ]

    def exchange(dealt: list[Held]) -> list[Held]:
        piles = [on_each("pick", getitem, dealt, index) for index in range(workers)]
        return on_each("join", Postings.joined, piles)

    counted = [
        step.add("index-count", name, indexing.count_terms, spec.corpus, spec.analyzer, own, workers)
        for own, name in enumerate(names)
    ]
    corpus = step.add(
        "index-terms", largest, indexing.join_vocabularies, on_each("vocabulary", attrgetter("vocabulary"), counted)
    )
    weighed = list(
        enumerate(zip(names, on_each("weigh", indexing.weigh, counted, corpus, spec.k1, spec.b), strict=True))
    )
    if spec.layout == "local":
        shards = [
            step.add("index-shard", name, indexing.local_shard, postings, spec.top, spec.documents, own, workers)
            for own, (name, postings) in weighed
        ]
        return shards, step.add("index-lexicon", largest, _lexicon, spec, workers, corpus, None, [])

    # Blocks are cut from whole lists, so that layout too first brings each list together.
    owners = step.add(
        "index-owners", largest, indexing.term_owners, corpus, workers, spec.hashed or spec.layout != "global"
    )
    lists = exchange(
        [
            step.add("index-deal", name, indexing.deal_by_term, postings, owners, own, workers)
            for own, (name, postings) in weighed
        ]
    )
    bounds = on_each("bounds", indexing.list_bounds, lists, spec.top)
    if spec.layout == "random-blocks":
        lists = exchange(on_each("deal", indexing.deal_by_block, lists, spec.block, workers, spec.seed))
    shards = on_each("shard", Shard.of, lists, spec.top, spec.documents)
    return shards, step.add("index-lexicon", largest, _lexicon, spec, workers, corpus, owners, bounds)


def _lexicon(
    spec: IndexSpec, workers: int, corpus: Vocabulary, owners: Array | None, bounds: list[tuple[Array, Array, Array]]
) -> Lexicon:
    count = len(corpus.terms)
    maxima, kth = np.zeros(count, np.int32), np.zeros(count, np.int32)
    for terms, greatest, kth_greatest in bounds:
        maxima[terms], kth[terms] = greatest, kth_greatest
    holders = np.full((count, workers), owners is None)
    if spec.layout == "global":
        holders[np.arange(count), owners] = True
    elif spec.layout == "random-blocks":
        indptr, blocks = ranges(np.append(0, np.cumsum(-(-corpus.frequencies // spec.block))), np.arange(count))
        terms = np.repeat(np.arange(count), np.diff(indptr))
        holders[terms, indexing.block_owners(terms, blocks - indptr[terms], workers, spec.seed)] = True
    return Lexicon(
        dict(zip(corpus.terms, itertools.count())), corpus.frequencies, maxima, kth, np.packbits(holders, axis=1)
    )

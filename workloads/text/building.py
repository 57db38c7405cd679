"""Builds the task graph that creates the index, for each layout."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from operator import attrgetter, getitem
from typing import Any

import numpy as np

from dask_ballast.workloads.supersteps.compiled import Array, ranges
from dask_ballast.workloads.supersteps.parts import Held
from dask_ballast.workloads.supersteps.submitting import Superstep
from dask_ballast.workloads.text import indexing
from dask_ballast.workloads.text.analyzer import Analyzer
from dask_ballast.workloads.text.corpus import Corpus
from dask_ballast.workloads.text.indexing import Bounds, Vocabulary
from dask_ballast.workloads.text.lexicon import Lexicon, Spellings
from dask_ballast.workloads.text.postings import Postings, joined
from dask_ballast.workloads.text.shard import Shard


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


def add_index(
    step: Superstep, spec: IndexSpec, names: list[str], largest: str, shares: list[Held] | None = None
) -> tuple[list[Held], list[Held]]:
    """Add the tasks. Returns each worker's shard, and its copy of the lexicon.

    ``shares`` has each worker's documents, if the workers do not read the corpus themselves.
    """
    workers = len(names)

    def on_each(name: str, function: Any, inputs: list[Held], *shared: Any) -> list[Held]:
        return [
            step.add(f"index-{name}", worker, function, own, *shared) for worker, own in zip(names, inputs, strict=True)
        ]

    def exchange(splits: list[Held]) -> list[Held]:
        return on_each("join", joined, [on_each("pick", getitem, splits, index) for index in range(workers)])

    def numbered(name: str, function: Any, inputs: list[Held], *shared: Any) -> list[Held]:
        """As ``on_each``, and also pass the worker's number and the number of workers."""
        return [
            step.add(f"index-{name}", names[own], function, own_input, *shared, own, workers)
            for own, own_input in enumerate(inputs)
        ]

    def lexicons(owners: Held | None, bounds: list[Held]) -> list[Held]:
        # Each worker's copy has its own key, since Dask drops replicas that no task is using.
        lexicon = step.add("index-lexicon", largest, _lexicon, spec, workers, corpus, owners, bounds)
        return on_each("copy", copy.copy, [lexicon] * workers)

    counted = numbered("count", indexing.count_terms, shares or [spec.corpus] * workers, spec.analyzer)
    corpus = step.add(
        "index-terms", largest, indexing.join_vocabularies, on_each("vocabulary", attrgetter("vocabulary"), counted)
    )
    lists = on_each("number", indexing.renumbered, counted, corpus)
    if spec.layout == "local":
        weighed = numbered("weigh", indexing.weigh, lists, corpus, spec.k1, spec.b)
        bounds = on_each("bounds", indexing.bounds, weighed, corpus, spec.top, workers)
        shards = numbered("shard", Shard.of, weighed, spec.top, spec.documents)
        return shards, lexicons(None, bounds)

    # Blocks are cut from whole lists, so the random-blocks layout also gathers each list on one worker first.
    owners = step.add(
        "index-owners", largest, indexing.term_owners, corpus, workers, spec.hashed or spec.layout != "global"
    )
    lists = exchange(numbered("deal", indexing.split_by_term, lists, owners))
    if spec.layout == "global":
        weighed = on_each("weigh", indexing.weigh, lists, corpus, spec.k1, spec.b)
        bounds = on_each("bounds", indexing.bounds, weighed, corpus, spec.top, 1)
    else:
        bounds = on_each("bounds", _bounds_of_counts, lists, corpus, spec)
        blocks = exchange(on_each("deal", indexing.split_by_block, lists, spec.block, workers, spec.seed))
        weighed = on_each("weigh", indexing.weigh, blocks, corpus, spec.k1, spec.b)
    shards = on_each("shard", Shard.of, weighed, spec.top, spec.documents)
    return shards, lexicons(owners, bounds)


def _bounds_of_counts(lists: Postings, corpus: Vocabulary, spec: IndexSpec) -> Bounds:
    return indexing.bounds(indexing.weigh(lists, corpus, spec.k1, spec.b), corpus, spec.top, 1)


def _lexicon(spec: IndexSpec, workers: int, corpus: Vocabulary, owners: Array | None, bounds: list[Bounds]) -> Lexicon:
    count = len(corpus.terms)
    maxima, kth = np.zeros(count, np.int32), np.zeros(count, np.int32)
    for part in bounds:
        maxima[part.terms] = np.maximum(maxima[part.terms], part.maxima)
    terms, samples = (
        np.concatenate([part.sample_terms for part in bounds]),
        np.concatenate([part.samples for part in bounds]),
    )
    order = np.argsort(terms, kind="stable")
    terms, samples = Postings.of(terms[order], order, samples[order]).greatest(-(-spec.top // bounds[0].step), 1)
    kth[terms] = samples
    holders = np.zeros((count, 0 if owners is None else workers), bool)
    if spec.layout == "global":
        holders[np.arange(count), owners] = True
    elif spec.layout == "random-blocks":
        indptr, blocks = ranges(np.append(0, np.cumsum(-(-corpus.frequencies // spec.block))), np.arange(count))
        terms = np.repeat(np.arange(count), np.diff(indptr))
        holders[terms, indexing.block_owners(terms, blocks - indptr[terms], workers, spec.seed)] = True
    frequencies = corpus.frequencies.astype(np.int32)
    return Lexicon(Spellings(corpus.terms), frequencies, maxima, kth, np.packbits(holders, axis=1))

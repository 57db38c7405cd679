"""Has numba compile or load every kernel that an algorithm will use, before the timer starts."""

from __future__ import annotations

import pickle

import numpy as np

from dask_ballast.mapping.strategies.strategy import BUCKETS
from dask_ballast.workloads.graph import fragment, tasks
from dask_ballast.workloads.graph.algorithm import Algorithm, Hop
from dask_ballast.workloads.graph.block import merged
from dask_ballast.workloads.graph.fragment import FragmentSpec
from dask_ballast.workloads.graph.generator import PowerLaw


def precompile(algorithm: Algorithm) -> None:
    spec = FragmentSpec(PowerLaw(50, 400, seed=0), ("out",), False, algorithm.weighted, "hash", (1.0,))
    surveyed = fragment.survey(spec)
    rows = fragment.build_fragment(spec, surveyed, 0)
    atlas = fragment.build_atlas(surveyed, [fragment.degrees_of(rows)])
    table = np.ones((1, BUCKETS), np.uint16)
    frontier = tasks.Traversal(algorithm, np.arange(4)).scope(atlas, tasks.Share(table, 1)).seeds
    tasks.take_census({"frontier": frontier}, atlas, "out")
    messages = tasks.expand(atlas, [frontier], rows, [], algorithm, Hop(), (table, 2))
    assert isinstance(messages, list)
    inbox = merged([messages[1].block] * 2, algorithm.combine, np.dtype(algorithm.dtype))
    tasks.split_frontier({"frontier": inbox.combined(inbox).without(frontier).top(3)}, atlas, table, 2)
    pickle.loads(pickle.dumps(inbox))

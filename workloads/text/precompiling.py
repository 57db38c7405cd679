"""Has numba compile or load every kernel, before the timer starts."""

from __future__ import annotations

import numpy as np

from dask_ballast.mapping.strategies.strategy import BUCKETS
from dask_ballast.workloads.supersteps.parts import Mapping
from dask_ballast.workloads.supersteps.submitting import AtOnce
from dask_ballast.workloads.text.analyzer import Analyzer
from dask_ballast.workloads.text.broker import Broker
from dask_ballast.workloads.text.building import IndexSpec, add_index
from dask_ballast.workloads.text.generator import ZipfCorpus
from dask_ballast.workloads.text.pipeline import Pipeline
from dask_ballast.workloads.text.server import Rules


def precompile(layout: str) -> None:
    corpus, names = ZipfCorpus(documents=40, vocabulary=30, length=10, seed=0), ["a", "b"]
    spec = IndexSpec(corpus, 40, Analyzer(), layout, hashed=True, block=4, k1=1.2, b=0.75, top=3, seed=0)
    shards, lexicon = add_index(AtOnce(), spec, names, "a")
    pipeline = Pipeline(names, shards, Rules(2, 3, "whole" if layout == "local" else "relay"))
    pipeline.admit(0, Broker(lexicon, Analyzer(), 2, 3).plan(0, 0, [" ".join(lexicon.numbers)]))
    while pipeline.batches:
        pipeline.advance(AtOnce(), Mapping(np.zeros((2, BUCKETS), np.uint16), pinned=True))

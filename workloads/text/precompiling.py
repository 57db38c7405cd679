"""Makes numba compile or load every kernel before the timer starts, by searching a tiny index."""

from __future__ import annotations

import numpy as np

from dask_ballast.workloads.supersteps.in_process import run_in_process
from dask_ballast.workloads.supersteps.parts import at_home
from dask_ballast.workloads.supersteps.submitting import AtOnce
from dask_ballast.workloads.text.analyzer import Analyzer
from dask_ballast.workloads.text.building import IndexSpec, add_index
from dask_ballast.workloads.text.generator import ZipfCorpus
from dask_ballast.workloads.text.records import everything
from dask_ballast.workloads.text.server import Rules
from dask_ballast.workloads.text.serving import Stream, serve


def precompile(layout: str) -> None:
    corpus = ZipfCorpus(documents=40, vocabulary=30, length=10, seed=0)
    spec = IndexSpec(corpus, 40, Analyzer(), layout, hashed=True, block=4, k1=1.2, b=0.75, top=3, seed=0)
    inputs = list(zip(*add_index(AtOnce(), spec, ["a", "b"], "a"), strict=True))
    stream = Stream(range(40), [document.text for document in corpus(everything)], np.zeros(40), 40)
    rules = Rules(2, 3, "whole" if layout == "local" else "relay")
    run_in_process(serve, inputs, rules, stream, 0.0, tables=lambda: at_home(2))

"""Has numba compile or load the kernels that an algorithm will use, before the timer starts."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from dask_ballast.mapping.strategies.strategy import BUCKETS
from dask_ballast.workloads.graph import fragment
from dask_ballast.workloads.graph.algorithm import Algorithm
from dask_ballast.workloads.graph.algorithms import ALGORITHMS
from dask_ballast.workloads.graph.block import WORTH_PACKING, Block
from dask_ballast.workloads.graph.generator import PowerLaw
from dask_ballast.workloads.graph.source import Source
from dask_ballast.workloads.graph.traversal import TraversalSpec, traverse
from dask_ballast.workloads.supersteps.in_process import run_in_process


def precompile(algorithm: Algorithm) -> None:
    """Traverses a toy graph. A user's algorithm might not end on one, so a like one stands in for it."""
    if not type(algorithm).__module__.startswith(__package__):
        algorithm = ALGORITHMS["tfr" if np.dtype(algorithm.dtype).kind == "i" else "personalized-pagerank"]()
    sources = np.arange({"many": 4, "one": 1}.get(algorithm.sources, 0))
    task = TraversalSpec(replace(algorithm, iterations=2), "dpm", 0, 3, sources, 4)
    table = np.resize(np.arange(2, dtype=np.uint16), (2, BUCKETS))
    run_in_process(traverse, built_here(PowerLaw(50, 400, seed=0), algorithm, 2), task, tables=lambda: table)
    # Only a large block is packed as it travels, and none of the toy's is.
    vertices = np.arange(WORTH_PACKING, dtype=np.int32)
    rebuild, parts = Block(np.array([0, len(vertices)]), vertices, np.ones(len(vertices), algorithm.dtype)).__reduce__()
    rebuild(*parts)


def built_here(source: Source, algorithm: Algorithm, homes: int) -> list[tuple[fragment.Fragment, fragment.Atlas]]:
    spec = fragment.FragmentSpec.of(source, algorithm, algorithm.ignores_direction, "hash", (1.0,) * homes)
    surveyed = fragment.survey(spec)
    fragments = [fragment.build_fragment(spec, surveyed, own) for own in range(homes)]
    atlas = fragment.build_atlas(surveyed, [fragment.degrees_of(each) for each in fragments])
    return [(each, atlas) for each in fragments]

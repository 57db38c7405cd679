"""Makes numba compile or load an algorithm's kernels before the timer starts."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from dask_ballast.mapping.strategies.strategy import BUCKETS
from dask_ballast.workloads.graph import fragment
from dask_ballast.workloads.graph.algorithm import Algorithm
from dask_ballast.workloads.graph.algorithms import ALGORITHMS
from dask_ballast.workloads.graph.block import MIN_PACKED_ENTRIES, Block
from dask_ballast.workloads.graph.generator import PowerLaw
from dask_ballast.workloads.graph.source import Source
from dask_ballast.workloads.graph.traversal import TraversalSpec, traverse
from dask_ballast.workloads.supersteps.in_process import run_in_process


def precompile(algorithm: Algorithm) -> None:
    """Traverse a tiny graph. A user's algorithm might not terminate, so a built-in one of its dtype runs instead."""
    if not type(algorithm).__module__.startswith(__package__):
        algorithm = ALGORITHMS["tfr" if np.dtype(algorithm.dtype).kind == "i" else "personalized-pagerank"]()
    sources = np.arange({"many": 4, "one": 1}.get(algorithm.sources, 0))
    task = TraversalSpec(replace(algorithm, iterations=2), "dpm", 0, 3, sources, 4)
    table = np.resize(np.arange(2, dtype=np.uint16), (2, BUCKETS))
    run_in_process(traverse, build_in_process(PowerLaw(50, 400, seed=0), algorithm, 2), task, tables=lambda: table)
    # Only large blocks are packed when pickled, so the tiny graph does not reach those kernels.
    vertices = np.arange(MIN_PACKED_ENTRIES, dtype=np.int32)
    rebuild, parts = Block(np.array([0, len(vertices)]), vertices, np.ones(len(vertices), algorithm.dtype)).__reduce__()
    rebuild(*parts)


def build_in_process(
    source: Source, algorithm: Algorithm, homes: int
) -> list[tuple[fragment.Fragment, fragment.VertexInfo]]:
    """Each home's inputs to ``traverse``, built without a cluster."""
    spec = fragment.FragmentSpec.of(source, algorithm, algorithm.ignores_direction, "hash", (1.0,) * homes)
    surveyed = fragment.survey(spec)
    fragments = [fragment.build_fragment(spec, surveyed, own) for own in range(homes)]
    vertex_info = fragment.build_vertex_info(surveyed, [fragment.degrees_of(built) for built in fragments])
    return [(built, vertex_info) for built in fragments]

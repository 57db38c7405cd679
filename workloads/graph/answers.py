"""Turns the blocks that a traversal returns into a DataFrame."""

from __future__ import annotations

import numpy as np
import pandas as pd

from dask_ballast.workloads.graph.algorithm import Algorithm
from dask_ballast.workloads.graph.block import Block
from dask_ballast.workloads.graph.numbering import Numbering
from dask_ballast.workloads.supersteps.compiled import Array


def in_numbers(batches: list[list[Block]], algorithm: Algorithm, sources: Array, vertex_count: int) -> pd.DataFrame:
    """The answer with vertices as their internal numbers. ``with_ids`` converts these to the graph's ids."""
    if algorithm.sources != "many":
        values = np.full(vertex_count, algorithm.unreached, algorithm.dtype)
        for block in batches[0]:
            values[block.vertices] = block.values
        return pd.DataFrame({"value": values})
    lengths = np.concatenate([np.diff(block.indptr) for (block,) in batches])
    lanes = np.repeat(np.arange(len(lengths)), lengths)
    vertices = np.concatenate([block.vertices for (block,) in batches])
    scores = np.concatenate([block.values for (block,) in batches])
    order = np.lexsort((vertices, -scores, lanes))
    ranks = np.arange(1, len(lanes) + 1) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    return pd.DataFrame({"source": sources[lanes], "rank": ranks, "vertex": vertices[order], "score": scores[order]})


def with_ids(answer: pd.DataFrame, algorithm: Algorithm, numbering: Numbering) -> pd.DataFrame:
    ids_of = numbering.ids_of
    if algorithm.sources == "many":
        return answer.assign(source=ids_of(answer["source"].to_numpy()), vertex=ids_of(answer["vertex"].to_numpy()))
    values = answer["value"].to_numpy()
    labels = ids_of(values) if algorithm.values_are_vertices else values
    return pd.DataFrame({"vertex": ids_of(np.arange(len(values))), "value": labels})

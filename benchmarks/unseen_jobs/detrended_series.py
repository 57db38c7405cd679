"""A line is fitted to each row of an array and taken away, and the rows' spreads are averaged."""

import dask.array as da
import numpy as np


def detrended(block):
    steps = np.linspace(-1, 1, block.shape[1])
    slopes = (block * steps).sum(axis=1, keepdims=True) / (steps**2).sum()
    return block - block.mean(axis=1, keepdims=True) - slopes * steps


def job(client):
    walks = da.random.default_rng(21).standard_normal((80_000, 2000), chunks=(2500, -1)).cumsum(axis=1)
    return round(float(walks.map_blocks(detrended, dtype=float).std(axis=1).mean().compute()), 4)

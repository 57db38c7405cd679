"""Small: 600 short tasks of linear algebra on little data."""

import dask.array as da
import numpy as np


def largest(stack):
    return np.linalg.eigvalsh(stack + stack.swapaxes(1, 2))[:, -1]


def job(client):
    stacks = da.random.default_rng(20).normal(size=(60_000, 40, 40), chunks=(100, 40, 40))
    return round(float(stacks.map_blocks(largest, drop_axis=(1, 2), dtype=float).mean().compute()), 6)

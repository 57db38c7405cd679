"""Each pair of blocks of points makes a large kernel matrix, of which only the sum is kept."""

import dask
import numpy as np


def points(seed):
    return np.random.default_rng(seed).normal(size=(3500, 16))


def kernel_sum(left, right):
    distances = (left**2).sum(axis=1)[:, None] + (right**2).sum(axis=1) - 2 * left @ right.T
    return float(np.exp(-distances / 32).sum())


def job(client):
    blocks = [dask.delayed(points)(seed) for seed in range(10)]
    sums = [dask.delayed(kernel_sum)(left, right) for at, left in enumerate(blocks) for right in blocks[at:]]
    return round(sum(dask.compute(*sums)))

"""Each task squares a sparse matrix, which takes many times its input, and a second task sums the square."""

import dask
import numpy as np
from scipy import sparse

SIDE = 60_000


def links(seed):
    ends = np.random.default_rng(seed).integers(0, SIDE, (2, (10 + seed % 6) * SIDE))
    return sparse.csr_array((np.ones(ends.shape[1]), tuple(ends)), (SIDE, SIDE))


def job(client):
    squares = [dask.delayed(lambda it: it @ it)(dask.delayed(links)(seed)) for seed in range(30)]
    return sum(dask.compute(*[dask.delayed(lambda it: int(it.sum(axis=0).max()))(each) for each in squares]))

"""4 GB pass through a reduction, 8 MB at a time. Nothing stays in memory."""

import dask.array as da
import numpy as np

BLOCKS, LENGTH, SEED = 500, 1_000_000, 11
EXPECTED = 166678517.0


def job(client):
    samples = da.random.default_rng(SEED).random(BLOCKS * LENGTH, chunks=LENGTH)
    return round(float(client.compute(da.square(samples).sum()).result()), 1)


def reference():
    blocks = (chance.random(LENGTH) for chance in np.random.default_rng(SEED).spawn(BLOCKS))
    return round(float(sum(block @ block for block in blocks)), 1)

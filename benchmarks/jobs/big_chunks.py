"""A second moment of 6.4 GB, in chunks of 200 MB. A worker has room for one task, and runs four."""

import dask.array as da
import numpy as np

SHAPE = {"memory": "1GB", "threads": 4, "count": 2}
BLOCKS, LENGTH, SEED, CENTRE = 32, 25_000_000, 12, 0.25
EXPECTED = 0.14583017


def job(client):
    samples = da.random.default_rng(SEED).random(BLOCKS * LENGTH, chunks=LENGTH)
    return round(float(client.compute(((samples - CENTRE) ** 2).mean()).result()), 9)


def reference():
    total, block = 0.0, np.empty(LENGTH)
    for chance in np.random.default_rng(SEED).spawn(BLOCKS):
        chance.random(out=block)
        block -= CENTRE
        total += block @ block
    return round(float(total / BLOCKS / LENGTH), 9)

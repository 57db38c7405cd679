"""Small: 1,200 tasks of about 3 ms each, so that Dask's own overhead is much of the time."""

import numpy as np


def furthest(seed):
    return float(np.abs(np.random.default_rng(seed).standard_normal(300_000).cumsum()).max())


def job(client):
    return round(client.submit(np.mean, client.map(furthest, range(1200))).result(), 6)

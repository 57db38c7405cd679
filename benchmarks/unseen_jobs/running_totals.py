"""A cumulative sum, in which each block waits for the total of those before it."""

import dask.array as da


def job(client):
    steps = da.random.default_rng(15).normal(size=(4000, 50_000), chunks=(200, 25_000))
    return round(float((steps.cumsum(axis=0) ** 2).mean().compute()), 5)

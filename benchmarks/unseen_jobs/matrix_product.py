"""A blocked product, whose inputs are each used several times and cross between the workers."""

import dask.array as da


def job(client):
    chance = da.random.default_rng(0)
    left, right = (chance.random((5000, 5000), chunks=1250) for _ in range(2))
    return round(float((left @ right).mean().compute()), 4)

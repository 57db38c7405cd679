"""The distances between two sets of points make large blocks, and each row's least is kept."""

import dask.array as da


def job(client):
    chance = da.random.default_rng(17)
    homes, shops = chance.random((2, 30_000), chunks=(-1, 3000)), chance.random((2, 12_000), chunks=(-1, 2000))
    distances = da.hypot(homes[0][:, None] - shops[0], homes[1][:, None] - shops[1])
    return round(float(distances.min(axis=1).mean().compute()), 6)

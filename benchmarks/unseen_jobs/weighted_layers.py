"""A tall matrix passes through two dense layers, whose products are far larger than the result."""

import dask.array as da


def job(client):
    chance = da.random.default_rng(13)
    inputs = chance.standard_normal((240_000, 256), chunks=(12_000, -1))
    first, second = (chance.standard_normal(shape, chunks=-1) / 16 for shape in [(256, 768), (768, 10)])
    return round(float(abs(da.tanh(inputs @ first) @ second).mean().compute()), 5)

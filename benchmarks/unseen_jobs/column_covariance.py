"""Large: 2.9 GB of rows stream through a centring and a product with themselves."""

import dask.array as da


def job(client):
    rows = da.random.default_rng(3).standard_normal((1_200_000, 300), chunks=(40_000, 300))
    centred = rows - rows.mean(axis=1, keepdims=True)
    return round(float(da.trace(centred.T @ centred).compute()), 1)

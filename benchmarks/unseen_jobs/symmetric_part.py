"""Large: a matrix of 1.6 GB is added to its transpose, so that blocks wait for their partners."""

import dask.array as da


def job(client):
    matrix = da.random.default_rng(2).standard_normal((14_000, 14_000), chunks=2000)
    return round(float(da.tanh(matrix + matrix.T).std().compute()), 8)

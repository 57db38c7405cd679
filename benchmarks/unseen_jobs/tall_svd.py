"""The singular values of a tall matrix, in blocks of 96 MB that each task copies several times."""

import dask.array as da


def job(client):
    matrix = da.random.default_rng(0).standard_normal((2_400_000, 40), chunks=(300_000, 40))
    return round(float(da.linalg.svd(matrix)[1].sum().compute()), 3)

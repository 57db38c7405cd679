"""A tall matrix is scaled by its columns' norms, and its Gram matrix is taken."""

import dask.array as da
import numpy as np


def job(client):
    tall = da.random.default_rng(2).standard_normal((260_000, 600), chunks=(13_000, -1))
    scaled = tall / da.sqrt((tall**2).sum(axis=0))
    return round(float(np.trace((scaled.T @ scaled).compute())), 3)

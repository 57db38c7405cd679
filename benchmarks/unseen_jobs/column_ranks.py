"""An array made by rows is rechunked into columns, and each column is sorted."""

import dask.array as da
import numpy as np


def job(client):
    rows = da.random.default_rng(6).random((24_000, 6000), chunks=(1500, -1))
    ordered = rows.rechunk((-1, 375)).map_blocks(np.sort, axis=0, kind="stable")
    return round(float(ordered[::1000].mean().compute()), 6)

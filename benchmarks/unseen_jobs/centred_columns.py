"""A matrix is scaled by its columns' ranges, so all of it is kept until they are known."""

import dask.array as da


def job(client):
    table = da.random.default_rng(7).gamma(2, 1, (60_000, 1800), chunks=(2500, -1))
    scaled = (table - table.min(axis=0)) / da.ptp(table, axis=0)
    return round(float(da.linalg.norm(scaled, axis=1).max().compute()), 4)

"""A persisted array is read three times: each pass narrows the bounds outside which values are ignored."""

import dask
import dask.array as da


def job(client):
    values = da.random.default_rng(3).standard_normal(90_000_000, chunks=3_000_000).persist()
    centre, width = 0.0, 10.0
    for _ in range(3):
        kept = values[abs(values - centre) < width]
        centre, deviation = dask.compute(kept.mean(), kept.std())
        width = 2.5 * deviation
    return round(float(width), 5)

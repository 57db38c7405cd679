"""Columns are standardised, which reads the array three times, and the outliers are counted."""

import dask.array as da


def job(client):
    values = da.random.default_rng(11).standard_exponential((1_500_000, 100), chunks=(50_000, 100))
    scores = (values - values.mean(axis=0)) / values.std(axis=0)
    return int((abs(scores) > 4).sum().compute())

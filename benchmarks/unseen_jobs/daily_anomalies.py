"""Each day of a gridded series is compared with that day's mean over the years, so the input is needed twice."""

import dask.array as da


def job(client):
    series = da.random.default_rng(2).normal(size=(10, 360, 200, 200), chunks=(1, 60, 200, 200))
    anomalies = series - series.mean(axis=0)
    return round(float(abs(anomalies).max(axis=(0, 1)).mean().compute()), 8)

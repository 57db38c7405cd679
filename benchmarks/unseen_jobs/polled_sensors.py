"""Small: chains of a slow request, a short computation and a slow upload."""

import time

import dask
import numpy as np


def poll(sensor):
    time.sleep(0.08 + 0.03 * (sensor % 5))
    return np.random.default_rng(sensor).normal(size=300_000)


def upload(quantiles):
    time.sleep(0.04)
    return float(quantiles.sum())


def job(client):
    readings = [dask.delayed(poll)(sensor) for sensor in range(64)]
    uploads = [dask.delayed(upload)(dask.delayed(np.quantile)(each, [0.1, 0.5, 0.99])) for each in readings]
    return round(sum(dask.compute(*uploads)), 6)

"""Persisted points are assigned to the nearest of 24 centres, in four rounds that the client waits for."""

import dask.array as da
import numpy as np
from distributed import wait


def job(client):
    wait(points := da.random.default_rng(4).random((4_000_000, 8), chunks=(250_000, 8)).persist())
    centres = np.random.default_rng(5).random((24, 8))
    for _ in range(4):
        nearest = ((centres**2).sum(axis=1) - 2 * points @ centres.T).argmin(axis=1)
        members = (nearest[:, None] == np.arange(len(centres))).astype(float)
        centres = (members.T @ points / members.sum(axis=0)[:, None]).compute()
    return round(float(centres.std()), 8)

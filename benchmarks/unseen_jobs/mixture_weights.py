"""The weights of a mixture are fitted by expectation and maximisation, over a persisted array."""

import dask.array as da
import numpy as np

MEANS = np.array([-1.0, 1.0])


def shares(points, weights):
    odds = weights[:, None] * np.exp(-((points - MEANS[:, None]) ** 2) / 2)
    return (odds / odds.sum(axis=0)).sum(axis=1)


def job(client):
    points, weights = da.random.default_rng(2).normal(0.4, 1, 48_000_000, chunks=3_000_000).persist(), np.ones(2) / 2
    for _ in range(4):
        sums = points.map_blocks(shares, weights=weights, chunks=(2,), dtype=float).compute()
        weights = sums.reshape(-1, 2).sum(axis=0) / len(points)
    return round(float(weights[1]), 5)

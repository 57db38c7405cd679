"""Large: scattered points, and distance matrices of 100 to 500 MB that leave only a number."""

import numpy as np
from scipy.spatial.distance import cdist


def mean_nearest(points, seed):
    queries = np.random.default_rng(seed).random((600 * (1 + seed % 5), 12))
    return float(cdist(queries, points).min(axis=1).mean())


def job(client):
    points = client.scatter(np.random.default_rng(99).random((21_000, 12)))
    return round(sum(client.gather([client.submit(mean_nearest, points, seed) for seed in range(25)])), 6)

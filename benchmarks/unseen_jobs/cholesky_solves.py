"""Dense systems of unlike sizes are built, factored and solved, each in one task."""

import numpy as np
from scipy import linalg


def solved(seed):
    side = 2200 + 300 * (seed % 4)
    matrix = np.random.default_rng(seed).random((side, side))
    return float(linalg.cho_solve(linalg.cho_factor(matrix @ matrix.T + np.eye(side)), np.ones(side)).sum())


def job(client):
    return round(sum(client.gather(client.map(solved, range(14)))), 6)

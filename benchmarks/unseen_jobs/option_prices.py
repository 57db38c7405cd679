"""Small: 600 delayed Monte Carlo draws of a few milliseconds each, so Dask's own overhead matters."""

import dask
import numpy as np


def payoff(seed):
    steps = np.random.default_rng(seed).normal(0.0002, 0.01, (1500, 250))
    return float(np.maximum(100 * np.exp(steps.sum(axis=1)) - 105, 0).mean())


def job(client):
    draws = [dask.delayed(payoff)(seed) for seed in range(600)]
    return round(dask.delayed(np.mean)(draws).compute(), 6)

"""Persisted samples answer twelve questions, one after another."""

import dask.array as da
import numpy as np
from distributed import wait


def job(client):
    wait(samples := da.random.default_rng(16).normal(size=80_000_000, chunks=2_500_000).persist())
    return sum(int((np.exp(samples) > level).sum().compute()) for level in np.linspace(1, 9, 12))

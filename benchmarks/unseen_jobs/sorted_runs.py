"""Large: sorted runs of 80 MB are merged in pairs and thinned, over three levels."""

import dask
import numpy as np


def run(seed):
    return np.sort(np.random.default_rng(seed).random(10_000_000))


def merged(left, right):
    return np.sort(np.concatenate([left, right]), kind="stable")[::2].copy()


def job(client):
    level = [dask.delayed(run)(seed) for seed in range(24)]
    for _ in range(3):
        level = [dask.delayed(merged)(*level[at : at + 2]) for at in range(0, len(level), 2)]
    return round(float(sum(dask.compute(*[dask.delayed(np.median)(each) for each in level]))), 8)

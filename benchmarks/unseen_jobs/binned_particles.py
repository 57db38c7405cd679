"""Particles are moved for one step, and their masses are counted into a grid."""

import dask
import numpy as np


def particles(part, count=3_000_000):
    return np.random.default_rng(part).normal(size=(5, count))


def grid(state):
    x, y = state[:2] + 0.1 * state[2:4]
    return np.histogram2d(x, y, 256, [(-5, 5)] * 2, weights=np.abs(state[4]))[0]


def job(client):
    grids = [dask.delayed(grid)(dask.delayed(particles)(part)) for part in range(16)]
    return round(float(dask.delayed(sum)(grids).compute().max()), 3)

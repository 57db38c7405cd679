"""Small: tiles arrive slowly, and are merged in pairs up a tree."""

import time

import dask
import numpy as np


def tile(number):
    time.sleep(0.1 + 0.05 * (number % 3))
    return np.random.default_rng(number).random((700, 700))


def job(client):
    level = [dask.delayed(tile)(number) for number in range(96)]
    while len(level) > 3:
        level = [dask.delayed(np.maximum)(*level[at : at + 2]) for at in range(0, len(level), 2)]
    return round(float(sum(each.mean() for each in dask.compute(*level))), 8)

"""Parts of very unequal size are reduced to their distinct values, which are then merged."""

import dask
import numpy as np


def part(number):
    return np.random.default_rng(number).integers(0, 3_000_000, 30_000_000 // (1 + number % 12))


def distinct(*parts):
    values = np.sort(np.concatenate(parts))
    return values[np.r_[True, values[1:] != values[:-1]]]


def job(client):
    found = [dask.delayed(distinct)(dask.delayed(part)(number)) for number in range(36)]
    merged = [dask.delayed(distinct)(*found[at : at + 4]) for at in range(0, 36, 4)]
    return sum(dask.compute(*map(dask.delayed(len), merged)))

"""Each slice of a volume is blurred and cut at a threshold, and its connected regions are counted."""

import dask
import numpy as np
from scipy import ndimage


def picture(seed):
    return np.random.default_rng(seed).random((2600, 2600), dtype="f4")


def regions(blurred):
    return ndimage.label(blurred > 0.52)[1]


def job(client):
    blurred = [dask.delayed(ndimage.gaussian_filter)(dask.delayed(picture)(seed), 3) for seed in range(30)]
    return sum(dask.compute(*map(dask.delayed(regions), blurred)))

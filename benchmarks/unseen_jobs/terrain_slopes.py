"""The slope of a terrain is found in overlapping tiles, and counted in a histogram."""

import dask.array as da
import numpy as np


def slope(heights):
    return np.arctan(np.hypot(*np.gradient(heights)))


def job(client):
    heights = da.random.default_rng(6).random((8000, 10_000), chunks=2000)
    counts, _ = da.histogram(
        heights.map_overlap(slope, depth=1, boundary="reflect", dtype=float), bins=20, range=(0, 1)
    )
    return int(counts.compute().argmax())

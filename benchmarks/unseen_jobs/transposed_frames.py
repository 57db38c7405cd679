"""Frames are rechunked into each pixel's series, whose quantiles are taken."""

import dask.array as da
import numpy as np


def job(client):
    frames = da.random.default_rng(3).random((480, 512, 512), dtype="f4", chunks=(20, 512, 512))
    series = frames.rechunk((480, 128, 128))
    upper = series.map_blocks(np.quantile, 0.9, 0, drop_axis=0, dtype="f4")
    return round(float(upper.mean().compute()), 4)

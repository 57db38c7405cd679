"""A stack of frames is rechunked from time to space, and the median of each pixel is taken."""

import dask.array as da


def job(client):
    frames = da.random.default_rng(4).random((192, 1024, 1024), "float32", chunks=(8, -1, -1))
    return round(float(da.median(frames.rechunk((-1, 128, 512)), axis=0).std().compute()), 5)

"""Large: 3.2 GB of frames stream through a logarithm into one histogram."""

import dask.array as da
import numpy as np


def job(client):
    frames = da.random.default_rng(8).exponential(size=(400, 1000, 1000), chunks=(10, 1000, 1000))
    counts, _ = da.histogram(np.log1p(frames), bins=64, range=(0, 3))
    return int(counts.max().compute())

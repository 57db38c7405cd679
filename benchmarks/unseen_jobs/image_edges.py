"""A large image is filtered, with a halo around each tile."""

import dask.array as da
import numpy as np
from scipy import ndimage


def edges(tile):
    smooth = ndimage.uniform_filter(tile, 5)
    return np.hypot(ndimage.sobel(smooth, 0), ndimage.sobel(smooth, 1))


def job(client):
    image = da.random.default_rng(12).random((12_000, 12_000), dtype="f4", chunks=2000)
    return int((image.map_overlap(edges, depth=4, boundary="reflect", dtype="f4") > 0.5).sum().compute())

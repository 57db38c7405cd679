"""Large: a persisted grid of 800 MB, replaced in each of three steps that the client waits for."""

import dask.array as da
import numpy as np
from distributed import wait


def relax(block):
    return sum(np.roll(block, shift, axis) for shift in (-1, 1) for axis in (0, 1)) / 4


def job(client):
    grid = da.random.default_rng(0).random((10_000, 10_000), chunks=2500).persist()
    for _ in range(3):
        wait(grid := grid.map_overlap(relax, depth=1, boundary="periodic").persist())
    return round(float(grid.std().compute()), 8)

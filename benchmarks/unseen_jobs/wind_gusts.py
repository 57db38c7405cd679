"""Hourly winds in xarray give a speed, whose daily greatest is averaged over the map."""

import dask.array as da
import numpy as np
import xarray as xr


def job(client):
    chance, shape = da.random.default_rng(8), (24 * 60, 240, 300)
    east, north = (xr.DataArray(chance.normal(size=shape, chunks=(72, -1, -1)), dims=("hour", "y", "x")) for _ in "uv")
    return round(float(np.hypot(east, north).coarsen(hour=24).max().mean().compute()), 4)

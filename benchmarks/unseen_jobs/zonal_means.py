"""A gridded field in xarray is coarsened, weighted by latitude, and reduced to the spread of its zonal means."""

import dask.array as da
import numpy as np
import xarray as xr


def job(client):
    values = da.random.default_rng(3).normal(280, 9, (2400, 240, 480), chunks=(50, -1, -1))
    field = xr.DataArray(values, {"lat": np.linspace(-89, 89, 240)}, ("time", "lat", "lon"))
    zonal = (field**4).coarsen(lon=4).mean().mean("lon")
    return round(float(zonal.weighted(np.cos(np.deg2rad(field.lat))).std("lat").mean().compute()) / 1e6, 2)

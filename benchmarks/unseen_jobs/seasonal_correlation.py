"""Two fields on a grid are correlated over time, at each point."""

import dask.array as da
import xarray as xr


def job(client):
    chance = da.random.default_rng(29)
    heat, noise = (
        xr.DataArray(chance.standard_normal((900, 240, 300), chunks=(-1, 60, 60)), dims=("time", "y", "x"))
        for _ in range(2)
    )
    return round(float(xr.corr(heat, heat + 2 * noise, dim="time").mean().compute()), 5)

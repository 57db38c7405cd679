"""Daily fields on a grid are reduced to each month's range, and then to one mean."""

import dask.array as da
import xarray as xr


def job(client):
    days = xr.date_range("2001-01-01", periods=1440)
    values = da.random.default_rng(8).normal(size=(len(days), 300, 400), chunks=(60, -1, -1))
    months = xr.DataArray(values, dims=("time", "y", "x"), coords={"time": days}).coarsen(time=30)
    return round(float((months.max() - months.min()).mean().compute()), 4)

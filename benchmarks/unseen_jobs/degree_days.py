"""Daily temperatures in xarray are turned into heating degree days, and summed by month."""

import dask.array as da
import pandas as pd
import xarray as xr


def job(client):
    days = pd.date_range("2001-01-01", periods=1460)
    values = da.random.default_rng(5).normal(11, 7, (len(days), 300, 360), chunks=(40, -1, -1))
    below = (18 - xr.DataArray(values, {"time": days}, ("time", "y", "x"))).clip(min=0)
    return round(float(below.resample(time="MS").sum().max("time").mean().compute()), 3)

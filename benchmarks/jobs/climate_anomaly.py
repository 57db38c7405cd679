"""Two years of daily fields, 1.4 GB, less their monthly means. Every field is needed again once the means are known."""

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

SHAPE = {"memory": "1GB", "threads": 4, "count": 2}
DAYS = pd.date_range("2021-01-01", "2022-12-31")
GRID, CHUNK_DAYS, SEED = (400, 600), 50, 13
EXPECTED = 0.09472747


def job(client):
    values = da.random.default_rng(SEED).random((len(DAYS), *GRID), chunks=(CHUNK_DAYS, *GRID))
    rain = xr.DataArray(values, {"day": DAYS}, ("day", "lat", "lon"))
    with xr.set_options(use_flox=False):  # the same graph, whatever else is installed
        anomaly = rain.groupby("day.month") - rain.groupby("day.month").mean()
        return round(float(client.compute((anomaly**2).mean("day").max()).result()), 8)


def reference():
    sums, squares = np.zeros((13, *GRID)), np.zeros(GRID)
    chances = np.random.default_rng(SEED).spawn(-(-len(DAYS) // CHUNK_DAYS))
    for at, month in enumerate(DAYS.month):
        field = chances[at // CHUNK_DAYS].random(GRID)
        sums[month] += field
        squares += field**2
    explained = sum(sums[month] ** 2 / days for month, days in DAYS.month.value_counts().items())
    return round(float((squares - explained).max() / len(DAYS)), 8)

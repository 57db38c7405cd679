"""A running mean over 30 days of a grid, 0.9 GB in all. xarray's windows take several times each chunk of 115 MB."""

import dask.array as da
import numpy as np
import xarray as xr

SHAPE = {"memory": "1500MB", "threads": 4, "count": 2}
CHUNKS, CHUNK_DAYS, GRID, WINDOW, SEED = 8, 120, (300, 400), 30, 15
EXPECTED = 0.252813446


def job(client):
    values = da.random.default_rng(SEED).random((CHUNKS * CHUNK_DAYS, *GRID), chunks=(CHUNK_DAYS, *GRID))
    wind = xr.DataArray(values, dims=("day", "lat", "lon"))
    with xr.set_options(use_bottleneck=False, use_numbagg=False):  # the same graph, whatever else is installed
        smooth = wind.rolling(day=WINDOW).mean()
        return round(float(client.compute((smooth**2).mean()).result()), 9)


def reference():
    chances = np.random.default_rng(SEED).spawn(CHUNKS)
    window, running, squares = np.zeros((WINDOW, *GRID)), np.zeros(GRID), []
    for day in range(CHUNKS * CHUNK_DAYS):
        field = chances[day // CHUNK_DAYS].random(GRID)
        running += field - window[day % WINDOW]
        window[day % WINDOW] = field
        squares.append(np.mean((running / WINDOW) ** 2))
    return round(float(np.mean(squares[WINDOW - 1 :])), 9)

"""How unsettled is each place's worst month? A plain xarray script, whose windows are 31 times its data."""

import dask.array as da
import numpy as np
import xarray as xr
from dask.distributed import Client


def worst_month(series):
    windows = np.lib.stride_tricks.sliding_window_view(series, 31, axis=-1)
    spread = windows.std(axis=-1)
    return spread.max(axis=-1)


if __name__ == "__main__":
    client = Client(n_workers=1, threads_per_worker=4, memory_limit="800MB")
    readings = da.random.default_rng(0).normal(15, 5, (32, 400, 365), chunks=(8, 400, 365))
    temperature = xr.DataArray(readings, dims=("lat", "lon", "day"))
    anomaly = temperature - temperature.mean("day")
    along_days = {"input_core_dims": [["day"]], "dask": "parallelized", "output_dtypes": ["f8"]}
    worst = xr.apply_ufunc(worst_month, anomaly, **along_days)
    print(f"{worst.mean().compute().item():.2f} degrees")

"""How unusual is each place's warmest month? A plain xarray script, whose windows are 31 times its data."""

import dask.array as da
import numpy as np
import xarray as xr
from dask.distributed import Client


def warmest_spell(series):
    windows = np.lib.stride_tricks.sliding_window_view(series, 31, axis=-1)
    medians = np.median(windows, axis=-1)
    return medians.max(axis=-1)


if __name__ == "__main__":
    client = Client(n_workers=2, threads_per_worker=4, memory_limit="800MB")
    readings = da.random.default_rng(0).normal(15, 5, (64, 400, 365), chunks=(8, 400, 365))
    temperature = xr.DataArray(readings, dims=("lat", "lon", "day"))
    anomaly = temperature - temperature.mean("day")
    along_days = {"input_core_dims": [["day"]], "dask": "parallelized", "output_dtypes": ["f8"]}
    spells = xr.apply_ufunc(warmest_spell, anomaly, **along_days)
    print(f"{spells.mean().compute().item():.2f} degrees above the mean")

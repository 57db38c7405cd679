"""Each place's 90th percentile. The Zarr store is chunked by days, so it is first rechunked into whole series."""

import numpy as np
import xarray as xr
import zarr
from job_inputs import weather

SHAPE = {"memory": "1GB", "threads": 4, "count": 2}
EXPECTED = 295.415
prepare = weather


def job(client):
    kelvin = xr.open_zarr(weather(), consolidated=False)["t2m"]
    threshold = kelvin.chunk(time=-1, lat=45).quantile(0.9, "time")
    return round(float(client.compute(threshold).result().astype("float64").mean()), 3)


def reference():
    kelvin = zarr.open_group(weather(), mode="r")["t2m"][:]
    rank, share = divmod(0.9 * (len(kelvin) - 1), 1)
    pairs = [np.sort(band.T.copy())[:, int(rank) : int(rank) + 2].mean(0, float) for band in kelvin.swapaxes(0, 1)]
    return round(float(np.mean(pairs, axis=0) @ [1 - share, share]), 3)

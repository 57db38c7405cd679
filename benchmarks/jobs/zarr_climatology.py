"""How much temperature varies within each month, from a Zarr store, grouped by flox."""

import flox  # noqa: F401  xarray groups with it once it is installed
import numpy as np
import xarray as xr
import zarr
from job_inputs import DAYS, LATITUDES, weather

SHAPE = {"memory": "1500MB", "threads": 4, "count": 2}
EXPECTED = 3.496781
prepare = weather


def job(client):
    celsius = xr.open_zarr(weather(), consolidated=False)["t2m"].astype("float64") - 273.15
    spread = celsius.groupby("time.month").std()
    overall = spread.weighted(np.cos(np.deg2rad(spread["lat"]))).mean()
    return round(float(client.compute(overall).result()), 6)


def reference():
    kelvin = zarr.open_group(weather(), mode="r")["t2m"][:]
    spread = np.mean([kelvin[DAYS.month == month].std(axis=0, dtype=float) for month in range(1, 13)], axis=(0, 2))
    return round(float(np.average(spread, weights=np.cos(np.deg2rad(LATITUDES)))), 6)

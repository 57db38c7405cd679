"""The days that end five hot days in a row, by a rolling window over a Zarr store."""

import numpy as np
import xarray as xr
import zarr
from job_inputs import weather

SHAPE = {"memory": "1GB", "threads": 4, "count": 2}
HELD_OUT = True
HOT_KELVIN, SPELL_DAYS = 298, 5
EXPECTED = 10226126
prepare = weather


def job(client):
    kelvin = xr.open_zarr(weather(), consolidated=False)["t2m"]
    in_wave = kelvin.rolling(time=SPELL_DAYS).min() > HOT_KELVIN
    return int(client.compute(in_wave.sum("time")).result().sum())


def reference():
    streak = total = 0
    for field in zarr.open_group(weather(), mode="r")["t2m"][:]:
        streak = (streak + 1) * (field > HOT_KELVIN)
        total += int(np.count_nonzero(streak >= SPELL_DAYS))
    return total

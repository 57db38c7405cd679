"""A dataframe is shuffled by device, and the last reading of each device is kept."""

import dask.dataframe as dd
import numpy as np
import pandas as pd


def readings(part, rows=1_000_000):
    chance = np.random.default_rng(part)
    times = part * rows + np.arange(rows)
    return pd.DataFrame({"device": chance.integers(0, 400_000, rows), "time": times, "level": chance.random(rows)})


def latest(part):
    return part.sort_values("time").drop_duplicates("device", keep="last")


def job(client):
    table = dd.from_map(readings, range(20), meta=readings(0, 0)).shuffle("device")
    return int(table.map_partitions(latest)["time"].sum().compute())

"""The largest trades of each day. Forty days are 16 MB, and three late ones, of the same kind, are 320 MB."""

import dask.dataframe as dd
import numpy as np
import pandas as pd

SHAPE = {"memory": "1500MB", "threads": 4, "count": 2}
ROWS = [500_000] * 36 + [10_000_000] * 3 + [500_000] * 4
COLUMNS, KEPT = ["volume", "bid", "ask", "fee"], 1000
EXPECTED = 107481.3409


def values(day):
    return np.random.default_rng([14, day]).random((ROWS[day], len(COLUMNS)))


def trades(day):
    return pd.DataFrame(values(day), columns=COLUMNS)


def largest(table):
    return table.sort_values("volume").iloc[-KEPT:].copy()


def job(client):
    days = dd.from_map(trades, range(len(ROWS)), meta=dict.fromkeys(COLUMNS, "float64"))
    return round(float(client.compute(days.map_partitions(largest).sum()).result().sum()), 4)


def reference():
    days = map(values, range(len(ROWS)))
    return round(float(sum(day[np.argpartition(day[:, 0], -KEPT)[-KEPT:]].sum() for day in days)), 4)

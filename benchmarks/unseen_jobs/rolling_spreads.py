"""Rolling statistics of a wide dataframe, whose partitions borrow rows from their neighbours."""

import dask.dataframe as dd
import numpy as np
import pandas as pd


def readings(part, rows=400_000):
    values = np.random.default_rng(part).normal(size=(rows, 10))
    return pd.DataFrame(values, pd.RangeIndex(part * rows, (part + 1) * rows), list("abcdefghij"))


def job(client):
    divisions = [*range(0, 8_000_000, 400_000), 7_999_999]
    windows = dd.from_map(readings, range(20), meta=readings(0, 0), divisions=divisions).rolling(50)
    return round(float((windows.max() - windows.mean()).mean().sum().compute()), 6)

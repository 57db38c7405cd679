"""A dataframe of purchases is reduced to each customer's first and last day, in several output partitions."""

import dask.dataframe as dd
import numpy as np
import pandas as pd


def purchases(part, rows=1_500_000):
    chance = np.random.default_rng(part)
    return pd.DataFrame({"customer": chance.integers(0, 150_000, rows), "day": chance.integers(0, 3650, rows)})


def job(client):
    table = dd.from_map(purchases, range(36), meta=purchases(0, 0))
    days = table.groupby("customer")["day"].agg(["min", "max"], split_out=4)
    return int((days["max"] - days["min"]).sum().compute())

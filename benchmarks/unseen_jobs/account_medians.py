"""The median of each group of a dataframe, which takes a shuffle."""

import dask.dataframe as dd
import numpy as np
import pandas as pd


def payments(part, rows=1_200_000):
    chance = np.random.default_rng(part)
    return pd.DataFrame({"account": chance.integers(0, 200_000, rows), "amount": chance.lognormal(size=rows)})


def job(client):
    frame = dd.from_map(payments, range(20), meta=payments(0, 0))
    return round(float(frame.groupby("account")["amount"].median().mean().compute()), 8)

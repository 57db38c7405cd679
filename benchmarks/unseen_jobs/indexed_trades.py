"""Trades are indexed by their time, which shuffles them, and each price is compared with the one before."""

import dask.dataframe as dd
import numpy as np
import pandas as pd


def trades(part, rows=800_000):
    chance = np.random.default_rng(part)
    return pd.DataFrame({"time": chance.random(rows), "price": chance.normal(100, 3, rows)})


def job(client):
    table = dd.from_map(trades, range(14), meta=trades(0, 0)).set_index("time", divisions=list(np.linspace(0, 1, 13)))
    return round(float(table["price"].diff().abs().mean().compute()), 4)

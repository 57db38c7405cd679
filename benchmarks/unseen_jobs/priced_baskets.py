"""A large dataframe is joined with a small one, which every worker needs, and then summed by group."""

import dask.dataframe as dd
import numpy as np
import pandas as pd


def baskets(part, rows=2_000_000):
    chance = np.random.default_rng(part)
    return pd.DataFrame({"item": chance.integers(0, 100_000, rows), "count": chance.integers(1, 9, rows)})


def job(client):
    items = np.arange(100_000)
    prices = pd.DataFrame({"item": items, "price": items % 97 + 1, "aisle": items % 31})
    joined = dd.from_map(baskets, range(40), meta=baskets(0, 0)).merge(prices, on="item")
    return int(joined.assign(paid=joined["count"] * joined["price"]).groupby("aisle")["paid"].sum().max().compute())

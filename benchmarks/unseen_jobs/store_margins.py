"""Sales are joined with a small table of costs, and the margin of each store is summed."""

import dask.dataframe as dd
import numpy as np
import pandas as pd


def sales(part, rows=1_500_000):
    chance = np.random.default_rng(part)
    columns = {"store": chance.integers(400, size=rows), "item": chance.integers(20_000, size=rows)}
    return pd.DataFrame(columns | {"price": chance.gamma(3, 4, rows)})


def job(client):
    costs = pd.DataFrame({"item": np.arange(20_000), "cost": np.linspace(1, 9, 20_000)})
    joined = dd.from_map(sales, range(32), meta=sales(0, 0)).merge(costs, on="item")
    return round(float((joined["price"] - joined["cost"]).groupby(joined["store"]).sum().max().compute()), 1)

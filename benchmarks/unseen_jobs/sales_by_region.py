"""A dataframe joined to a small table of text, and grouped."""

import dask.dataframe as dd
import numpy as np
import pandas as pd

ROWS, SHOPS = 2_500_000, 5000


def sales(day):
    chance = np.random.default_rng(day)
    columns = {"shop": (SHOPS, ROWS), "item": (300, ROWS), "cents": (10_000, ROWS)}
    return pd.DataFrame({name: chance.integers(0, *sizes) for name, sizes in columns.items()})


def job(client):
    shops = pd.DataFrame({"shop": range(SHOPS), "region": [f"region {at % 40}" for at in range(SHOPS)]})
    joined = dd.from_map(sales, range(14), meta=sales(0).head(0)).merge(shops, on="shop")
    return int(joined.groupby(["region", "item"])["cents"].sum().max().compute())

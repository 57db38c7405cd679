"""Order lines are joined to a small catalogue, and the brands with the most revenue are found."""

import dask.dataframe as dd
import numpy as np
import pandas as pd


def order_lines(part, rows=1_200_000):
    chance = np.random.default_rng(part)
    return pd.DataFrame({"item": chance.integers(0, 40_000, rows), "units": chance.integers(1, 9, rows)})


def job(client):
    items = np.arange(40_000)
    catalogue = pd.DataFrame({"item": items, "brand": items % 700, "cents": 99 + items % 5000})
    lines = dd.from_map(order_lines, range(72), meta=order_lines(0, 0)).merge(catalogue, on="item")
    revenue = (lines["units"] * lines["cents"]).groupby(lines["brand"]).sum()
    return revenue.nlargest(5).compute().index.tolist()

"""Two large dataframes are joined through P2P shuffles."""

import dask.dataframe as dd
import numpy as np
import pandas as pd


def table(part, column, rows=1_000_000):
    chance = np.random.default_rng([part, len(column)])
    return pd.DataFrame({"order": chance.integers(0, 30_000_000, rows), column: chance.integers(0, 1000, rows)})


def job(client):
    orders, returns = (
        dd.from_map(table, range(10), args=[name], meta=table(0, name, 0)) for name in ("paid", "refunded")
    )
    joined = orders.merge(returns, on="order")
    return int((joined["paid"] - joined["refunded"]).abs().sum().compute())

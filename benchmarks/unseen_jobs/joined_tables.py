"""Two large dataframes are joined on a key, through a shuffle of each."""

import dask.dataframe as dd
import numpy as np
import pandas as pd

ROWS, PARTS = 700_000, 12


def accounts(part, rows=ROWS):
    return pd.DataFrame({"account": part + PARTS * np.arange(rows), "limit": np.arange(rows) % 900})


def charges(part, rows=ROWS):
    chance = np.random.default_rng(part)
    return pd.DataFrame({"account": chance.integers(0, PARTS * ROWS, rows), "amount": chance.integers(0, 1000, rows)})


def job(client):
    left, right = (dd.from_map(make, range(PARTS), meta=make(0, 0)) for make in (accounts, charges))
    joined = left.merge(right, on="account")
    return int((joined["amount"] > joined["limit"]).sum().compute())

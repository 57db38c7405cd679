"""Fares in a dataframe are filtered, put in bands, and summarised for each band."""

import dask.dataframe as dd
import numpy as np
import pandas as pd


def rides(part, rows=1_000_000):
    chance = np.random.default_rng(part)
    return pd.DataFrame({"fare": chance.exponential(14, rows), "km": chance.exponential(5, rows)})


def job(client):
    table = dd.from_map(rides, range(40), meta=rides(0, 0))
    long = table[table["km"] > 1]
    banded = long.assign(band=(long["fare"] // 5).astype(int), rate=long["fare"] / long["km"])
    return round(float(banded.groupby("band")["rate"].agg(["mean", "std"]).compute()["mean"].iloc[3]), 4)

"""A dataframe is persisted, and then asked several questions one after another."""

import dask.dataframe as dd
import numpy as np
import pandas as pd


def trips(part, rows=1_000_000):
    chance = np.random.default_rng(part)
    columns = {"zone": chance.integers(0, 260, rows), "miles": chance.gamma(2, 2, rows), "tip": chance.random(rows)}
    return pd.DataFrame(columns)


def job(client):
    table = dd.from_map(trips, range(28), meta=trips(0, 0)).persist()
    far = table["miles"].quantile(0.9).compute()
    busiest = table.loc[table["miles"] > round(far), "zone"].value_counts().idxmax().compute()
    return round(float(table[table["zone"] == busiest]["tip"].mean().compute()), 6)

"""Repeated rows are dropped from a dataframe, by a shuffle."""

import dask.dataframe as dd
import numpy as np
import pandas as pd


def clicks(part, rows=700_000):
    chance = np.random.default_rng(part)
    keys = {"visitor": chance.integers(0, 2_000_000, rows), "page": chance.integers(0, 6, rows)}
    return pd.DataFrame(keys | {"seconds": chance.random(rows)})


def job(client):
    table = dd.from_map(clicks, range(28), meta=clicks(0, 0))
    return len(table.drop_duplicates(["visitor", "page"], split_out=14))

"""A dataframe goes through a P2P shuffle, and each partition drops its duplicates."""

import dask.dataframe as dd
import numpy as np
import pandas as pd


def clicks(part, rows=2_000_000):
    chance = np.random.default_rng(part)
    return pd.DataFrame({"user": chance.integers(0, 400_000, rows), "session": chance.integers(0, 30, rows)})


def job(client):
    by_user = dd.from_map(clicks, range(16), meta=clicks(0, 0)).shuffle("user")
    return int(by_user.map_partitions(lambda part: len(part.drop_duplicates())).compute().sum())

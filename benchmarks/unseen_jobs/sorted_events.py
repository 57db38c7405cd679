"""A dataframe sorted through a P2P shuffle, and then differenced."""

import dask.dataframe as dd
import numpy as np
import pandas as pd


def events(part, rows=1_500_000):
    chance = np.random.default_rng(part)
    return pd.DataFrame({"at": chance.integers(0, 2**40, rows), **{name: chance.random(rows) for name in "xyz"}})


def job(client):
    ordered = dd.from_map(events, range(10), meta=events(0, 0)).sort_values("at")
    return int(ordered.assign(gap=ordered["at"].diff()).max().compute()["gap"])

"""Each partition of a dataframe is ranked within its groups, which takes several times its size."""

import dask.dataframe as dd
import numpy as np
import pandas as pd


def scores(part, rows=1_200_000):
    chance = np.random.default_rng(part)
    return pd.DataFrame({"school": chance.integers(0, 2000, rows), "score": chance.normal(500, 100, rows)})


def ranked(part):
    return part.assign(rank=part.groupby("school")["score"].rank())


def job(client):
    frame = dd.from_map(scores, range(20), meta=scores(0, 0)).map_partitions(ranked)
    return round(float(frame[frame["rank"] <= 5]["score"].mean().compute()), 6)

"""A dataframe with a column of text is filtered, and then summarised by two keys."""

import dask.dataframe as dd
import numpy as np
import pandas as pd

AIRPORTS = pd.array([f"airport {number}" for number in range(300)], dtype="string[pyarrow]")


def flights(part, rows=1_200_000):
    chance = np.random.default_rng(part)
    origins = AIRPORTS.take(chance.integers(0, len(AIRPORTS), rows))
    return pd.DataFrame({"origin": origins, "month": chance.integers(1, 13, rows), "delay": chance.gamma(2, 9, rows)})


def job(client):
    table = dd.from_map(flights, range(30), meta=flights(0, 0))
    late = table[table["delay"] > 10].groupby(["origin", "month"])["delay"].agg(["mean", "max", "count"])
    return int(late["count"].max().compute())

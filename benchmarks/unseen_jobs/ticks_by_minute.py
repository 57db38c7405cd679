"""A time series with a column of text is filtered, smoothed over a window, and grouped."""

import dask.dataframe as dd
import numpy as np
import pandas as pd

VENUES = pd.array([f"venue {number}" for number in range(25)], "string[pyarrow]")


def ticks(hour, rows=2_000_000):
    chance = np.random.default_rng(hour)
    columns = {"minute": 60 * hour + np.arange(rows) * 60 // max(1, rows), "price": chance.gamma(9, 2, rows)}
    return pd.DataFrame(columns | {"venue": VENUES.take(chance.integers(0, 25, rows))})


def job(client):
    frame = dd.from_map(ticks, range(20), meta=ticks(0, 0))
    frame = frame[frame["venue"] != "venue 3"]
    frame = frame.map_partitions(lambda part: part.assign(trend=part["price"].rolling(50).mean()))
    return round(float(frame.groupby(["venue", "minute"])["trend"].max().mean().compute()), 6)

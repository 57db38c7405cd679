"""A dataframe with strings loses its duplicates, and is then counted by group."""

import dask.dataframe as dd
import numpy as np
import pandas as pd

PAGES = pd.array([f"/section-{number % 40}/page-{number}" for number in range(2000)], dtype="string[pyarrow]")


def visits(part, rows=800_000):
    chance = np.random.default_rng(part)
    return pd.DataFrame({"page": PAGES.take(chance.integers(0, 2000, rows)), "visitor": chance.zipf(1.3, rows) % 10**6})


def job(client):
    frame = dd.from_map(visits, range(16), meta=visits(0, 0))
    return int(frame.drop_duplicates(split_out=8).groupby("page").size().max().compute())

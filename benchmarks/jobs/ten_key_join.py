"""Eight million rows meet eight million others, on a key of ten columns."""

import dask.dataframe as dd
import numpy as np
import pandas as pd

SHAPE = {"memory": "1500MB", "threads": 4, "count": 2}
PARTS, ROWS = 8, 1_000_000
KEY = [f"level{at}" for at in range(10)]
EXPECTED = PARTS * ROWS * 2 * 3


def side(part, name, value):
    """A row's key is its number, written in base five."""
    digits = np.unravel_index(part * ROWS + np.arange(ROWS), [5] * len(KEY))
    return pd.DataFrame(dict(zip(KEY, digits, strict=True))).assign(**{name: value})


def table(name, value):
    return dd.from_map(side, range(PARTS), args=[name, value], meta=dict.fromkeys([*KEY, name], "int64"))


def job(client):
    both = dd.merge(table("units", 2), table("price", 3), on=KEY)
    return int(client.compute((both["units"] * both["price"]).sum()).result())

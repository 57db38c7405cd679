"""Jobs that take a size, which is a percentage of the whole."""

import time

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import xarray as xr


def more_chunks(client, size):
    x = da.random.default_rng(0).random((4 * size, 4_000_000), chunks=(1, -1))
    return float(np.sqrt(x).std().compute())


def larger_chunks(client, size):
    x = da.random.default_rng(0).random((16, size * 200_000), chunks=(1, -1))
    return float(x.map_blocks(np.sort).max().compute())


def _orders(index, rows):
    chance = np.random.default_rng(index)
    return pd.DataFrame({"shop": chance.integers(1000, size=rows), "amount": chance.random(rows)})


def more_partitions(client, size):
    table = dd.from_map(_orders, range(3 * size), rows=1_000_000, meta=_orders(0, 0))
    return float(table.groupby("shop")["amount"].mean().sum().compute())


def larger_shuffle(client, size):
    table = dd.from_map(_orders, range(8), rows=size * 50_000, meta=_orders(0, 0))
    return int(table.shuffle("shop").map_partitions(lambda part: part.nlargest(5, "amount")).count().sum().compute())


def longer_series(client, size):
    data = da.random.default_rng(0).random((size * 120, 150, 200), chunks=(60, -1, -1))
    field = xr.DataArray(data, dims=("time", "y", "x"))
    return float((field.diff("time") ** 2).mean().compute())


def _render(index, pixels):
    time.sleep(0.3)
    return float(np.tanh(np.full(pixels, index / 10)).sum())


def larger_images(client, size):
    return sum(client.gather(client.map(_render, range(24), pixels=size * 400_000)))

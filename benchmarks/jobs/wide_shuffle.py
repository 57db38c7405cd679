"""A P2P shuffle gathers 48 partitions of 16 MB into four of 192 MB, each too large for a small worker to sort."""

import dask.dataframe as dd
import numpy as np
import pandas as pd

PARTS, ROWS, OUTPUTS, READINGS = 48, 250_000, 4, 7
SENSORS = OUTPUTS * ROWS
EXPECTED = PARTS * READINGS * sum(range(ROWS))


def readings(part):
    chance = np.random.default_rng(part)
    columns = {f"reading{at}": chance.permutation(ROWS) for at in range(READINGS)}
    return pd.DataFrame(columns).assign(sensor=chance.integers(SENSORS, size=ROWS))


def total_if_sorted(table):
    return pd.Series([table.sum().sum() if table.index.is_monotonic_increasing else -1])


def job(client):
    table = dd.from_map(readings, range(PARTS), meta=readings(0).head(0))
    by_sensor = table.set_index("sensor", divisions=[at * ROWS for at in range(OUTPUTS + 1)], shuffle_method="p2p")
    totals = by_sensor.map_partitions(total_if_sorted, meta=pd.Series(dtype="int64"))
    return int(client.compute(totals.sum()).result())

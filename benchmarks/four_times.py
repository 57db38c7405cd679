"""One task of four times its worker's limit, in each library: four_times.py [LIBRARY...] [--megabytes 500]

Each runs under adaptive on the small worker, and under plain Dask on one with room, whose answer it must give.
"""

import argparse
import logging
import tempfile
import time
import warnings

from distributed import Client
from harness import row

import dask_ballast as ballast


def numpy(mb):
    import numpy as np

    values = np.random.default_rng(0).integers(0, 1000, mb * 10**6 // 24, dtype="i8")
    return int((np.sort(values * 3) + values).sum())


def pandas(mb):
    import numpy as np
    import pandas as pd

    left = pd.DataFrame({"key": np.arange(mb * 200) % 1000, "a": np.arange(mb * 200)})
    right = pd.DataFrame({"key": np.arange(130_000) % 1000, "b": np.arange(130_000)})
    return int(left.merge(right, on="key")[["a", "b"]].sum().sum())


def arrow(mb):
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc

    texts = pc.utf8_lpad(pa.array(np.arange(mb * 4600)).cast(pa.large_string()), 100, "x")
    return pc.sum(pc.count_substring(pc.utf8_upper(texts), "X1")).as_py()


def objects(mb):
    records = {number: {"name": f"customer {number}", "tags": [number, number + 1]} for number in range(mb * 2250)}
    return sum(len(record["name"]) + record["tags"][1] for record in records.values())


def sklearn(mb):
    import numpy as np
    from sklearn.linear_model import Ridge

    features = np.random.default_rng(0).random((mb * 1300, 50))
    return round(float(Ridge().fit(features, features @ np.arange(50)).coef_.sum()), 3)


def polars(mb):
    import polars as pl

    table = pl.select(id=pl.int_range(mb * 10_000)).with_columns(key=pl.col("id") * 7919 % 100_003, x=pl.col("id") % 97)
    return table.sort("key", "id").select((pl.col("x").cum_sum() % 1000).sum()).item()


def duckdb(mb):
    import duckdb

    with duckdb.connect(config={"temp_directory": ""}) as db:
        db.execute(f"CREATE TABLE t AS SELECT i, lpad(i::text, 80, 'x') AS s FROM range({mb * 4300}) AS r(i)")
        return db.execute("SELECT count(*), sum(length(s)) FROM (SELECT s FROM t GROUP BY s)").fetchone()


def shapely(mb):
    import numpy as np
    import shapely

    return round(float(shapely.area(shapely.buffer(shapely.points(np.arange(mb * 495), 0), 1, quad_segs=16)).sum()))


LIBRARIES = {task.__name__: task for task in (numpy, pandas, arrow, objects, sklearn, polars, duckdb, shapely)}


def once(task, need_mb, limit_mb, strategy):
    with (
        tempfile.TemporaryDirectory() as store,
        ballast.local_cluster(f"{limit_mb}MB", silence_logs=logging.CRITICAL) as cluster,
        Client(cluster) as client,
    ):
        # So that its allocator has made its reservations before Ballast comes.
        client.submit(task, 20).result()
        with ballast.record(client, strategy, store=store) as run:
            began = time.monotonic()
            value = client.submit(task, need_mb).result(600)
            seconds = time.monotonic() - began
        assert run.info["figures"]["worker_deaths"] == 0
        return value, seconds, run.tasks.iloc[-1]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("libraries", nargs="*", default=LIBRARIES)
    parser.add_argument("--megabytes", type=int, default=500)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Ballast: ")
    row("library", "answer", "need with room (MB)", "overflowed (MB)", "seconds with room", "time to that")
    for name in options.libraries:
        need = 4 * options.megabytes
        right, ample, roomy = once(LIBRARIES[name], need, 4 * need, "dask")
        value, seconds, tight = once(LIBRARIES[name], need, options.megabytes, "adaptive")
        sizes = roomy["need_bytes"] // 10**6, tight["overflow_bytes"] // 10**6
        row(
            name,
            "the same" if value == right else f"{value}, not {right}",
            *sizes,
            f"{ample:.1f}",
            f"{seconds / ample:.2f}",
        )

"""The client asks for 720 MB of an array in one piece. Joining it needs twice that, more than a worker has."""

import dask.array as da

SHAPE = {"memory": "1GB", "threads": 2, "count": 4}
CHUNK_ROWS, COLUMNS = 1000, 10_000
EXPECTED = 270_000_000.0


def job(client):
    mosaic = da.full((30 * CHUNK_ROWS, COLUMNS), 1.5, chunks=(CHUNK_ROWS, COLUMNS)) * 2
    top = client.compute(mosaic[: 9 * CHUNK_ROWS]).result()
    return float(top.sum())


def reference():
    """The answer where there is room."""
    return 3.0 * 9 * CHUNK_ROWS * COLUMNS

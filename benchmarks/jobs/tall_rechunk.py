"""A P2P rechunk of 800 MB, from 50 rows of chunks to four columns of 200 MB."""

import dask
import dask.array as da

THREADS = (2, 2)
EXPECTED = sum(range(100_000_000))


def job(client):
    x = da.arange(100_000_000, chunks=2_000_000).reshape(10_000, 10_000)
    columns = x.rechunk((-1, 2500), method="p2p").map_blocks(lambda block: block[::-1].copy())
    return int(client.compute(columns.sum()).result())


def tuned(client):
    with dask.annotate(workers=["w2", "w3"]):
        return job(client)

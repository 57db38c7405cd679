"""Arrow's allocator hides the peak of every `widen` after a worker's first. They come in waves, between light ones."""

import time

import pyarrow as pa
import pyarrow.compute as pc

THREADS = (1, 1)
ROWS = 30_000_000
EXPECTED = sum(2 * i * ROWS for i in range(36)) + sum(range(108))


def widen(index):
    column = pa.repeat(index, ROWS)
    doubled = pc.add(column, column)
    time.sleep(0.2)
    return pc.sum(doubled).as_py()


def ping(index):
    time.sleep(0.05)
    return index


def job(client, **heavy):
    total = 0
    for wave in range(3):
        futures = client.map(widen, range(12 * wave, 12 * wave + 12), **heavy)
        total += sum(client.gather(futures + client.map(ping, range(36 * wave, 36 * wave + 36))))
    return total


def tuned(client):
    return job(client, workers=["w2", "w3"])

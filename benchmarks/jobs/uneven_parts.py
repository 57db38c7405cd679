"""One kind of task whose peak is ten times its input. Most inputs are 4 MB, and every sixth is 60 MB."""

import time

import numpy as np

THREADS = (2, 2)
SLOTS = 2
SIZES = [60_000_000 if index % 6 == 5 else 4_000_000 for index in range(72)]
EXPECTED = 10 * sum(SIZES)


def read(size):
    return np.ones(size, np.uint8)


def inflate(part):
    inflated = np.tile(part, 10)
    time.sleep(0.4)
    return int(np.count_nonzero(inflated))


def job(client, **heavy):
    parts = client.map(read, SIZES, pure=False)
    futures = [
        client.submit(inflate, part, **(heavy if size > 1e7 else {})) for part, size in zip(parts, SIZES, strict=True)
    ]
    del parts
    return sum(client.gather(futures))


def tuned(client):
    return job(client, resources={"BIG": 1})

"""Small: parts are read from a slow device, compressed and written, while the client keeps eight under way."""

import time
import zlib

import numpy as np
from distributed import as_completed


def archive(number):
    time.sleep(0.04)
    packed = zlib.compress(np.random.default_rng(number).integers(0, 12, 300_000, "u1").tobytes())
    time.sleep(0.02 + 0.01 * (number % 4))
    return len(packed)


def job(client):
    numbers, total = iter(range(8, 150)), 0
    for future in (pending := as_completed(client.map(archive, range(8)))):
        total += future.result()
        if (number := next(numbers, None)) is not None:
            pending.add(client.submit(archive, number))
    return total

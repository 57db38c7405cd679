"""Of 32 scans of 8 MB, eight are enlarged to 600 MB and the rest to 24 MB. No input or result shows that."""

import time

import dask
import numpy as np

SCANS, PIXELS = 32, 1_000_000
COPIES = [3 if number % 4 else 75 for number in range(SCANS)]
EXPECTED = PIXELS * sum(number * copies for number, copies in enumerate(COPIES))


def scan(number):
    time.sleep(0.05)
    return np.full(PIXELS, number, np.int64)


def brightness(pixels, copies):
    enlarged = np.concatenate([pixels] * copies)
    time.sleep(0.3)  # long enough for the nanny to see the peak
    return int(enlarged.sum())


def job(client, **heavy):
    results = []
    for number, copies in enumerate(COPIES):
        pixels = dask.delayed(scan)(number, dask_key_name=f"scan-{number}")
        kind, notes = ("poster", heavy) if copies > 3 else ("preview", {})
        with dask.annotate(**notes):
            results.append(dask.delayed(brightness)(pixels, copies, dask_key_name=f"{kind}-{number}"))
    return sum(client.gather(client.compute(results)))


def tuned(client):
    return job(client, resources={"BIG": 1})

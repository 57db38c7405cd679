"""Every third of 48 futures occupies 600 MB for 1.2 s. The others occupy 20 MB for 0.2 s."""

import time

import numpy as np

CALLS = [("solve", 75_000_000, 1.2), ("check", 2_500_000, 0.2), ("check", 2_500_000, 0.2)] * 16
EXPECTED = sum(number * cells for number, (_, cells, _) in enumerate(CALLS))


def occupy(number, cells, seconds):
    grid = np.full(cells, number, np.int64)
    time.sleep(seconds)
    return int(grid.sum())


def job(client, **heavy):
    futures = [
        client.submit(occupy, number, cells, seconds, key=f"{kind}-{number}", **(heavy if kind == "solve" else {}))
        for number, (kind, cells, seconds) in enumerate(CALLS)
    ]
    return sum(client.gather(futures))


def tuned(client):
    return job(client, resources={"BIG": 1})

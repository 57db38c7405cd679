"""On four threads, 16 tasks of 900 MB fit a large worker only two or three at a time."""

import time

import numpy as np

THREADS = (2, 4)
SLOTS = 2
EXPECTED = sum(range(16)) + sum(range(64))


def render(index):
    canvas = np.full(900_000_000, index, np.uint8)
    time.sleep(1)
    return int(canvas[-1])


def fetch(index):
    time.sleep(0.2)
    return index


def job(client, **heavy):
    return sum(client.gather(client.map(render, range(16), **heavy) + client.map(fetch, range(64))))


def tuned(client):
    return job(client, resources={"BIG": 1})

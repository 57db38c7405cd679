"""Danger in the inputs: each of 12 joins needs eight 64 MB blocks at once, and allocates next to nothing."""

import contextlib

import dask
import numpy as np

THREADS = (1, 1)
EXPECTED = sum(range(96)) * 8_000_000


def block(index):
    return np.full(8_000_000, index)


def join(*blocks):
    return sum(int(block.sum()) for block in blocks)


def job(client, heavy=contextlib.nullcontext):
    with heavy():
        joins = [dask.delayed(join)(*(dask.delayed(block)(8 * i + j) for j in range(8))) for i in range(12)]
    return sum(client.gather(client.compute(joins, optimize_graph=False)))


def tuned(client):
    return job(client, lambda: dask.annotate(workers=["w2", "w3"]))

"""The widest gap between primes is found in ranges of numbers, in pure Python."""

import dask.bag as db


def widest(start, length=110_000):
    last, gap = None, 0
    for number in range(start + 1, start + length, 2):
        if pow(2, number - 1, number) == 1 and pow(3, number - 1, number) == 1:
            gap, last = max(gap, number - (last or number)), number
    return gap


def job(client):
    return db.from_sequence(range(10**9, 10**9 + 96 * 110_000, 110_000), npartitions=48).map(widest).max().compute()

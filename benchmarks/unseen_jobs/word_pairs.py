"""A bag of Python strings, whose tasks hold the GIL and millions of small objects."""

import random
from collections import Counter
from itertools import pairwise

import dask.bag as db


def pairs_of(seed):
    words = [f"w{number}" for number in random.Random(seed).choices(range(900), k=700_000)]
    return Counter(list(pairwise(words))).most_common(2000)


def job(client):
    pairs = db.from_sequence(range(8), npartitions=8).map(pairs_of).flatten()
    return pairs.foldby(0, lambda total, pair: total + pair[1], 0, int.__add__, 0).pluck(1).sum().compute()

"""Small: words in a bag are keyed by their sorted letters in pure Python, and the largest group is found."""

import random

import dask.bag as db


def words(seed):
    chance = random.Random(seed)
    return ["".join(chance.choices("aeinrstlo", k=chance.randint(3, 6))) for _ in range(70_000)]


def job(client):
    keys = db.range(48, npartitions=48).map(words).flatten().map(lambda word: "".join(sorted(word)))
    return keys.frequencies().topk(1, key=1).compute()[0][1]

"""Small: a bag of generated words is counted in pure Python."""

import random

import dask.bag as db


def words(seed):
    chance = random.Random(seed)
    return ["".join(chance.choices("etaoinshrdlu", k=chance.randint(3, 9))) for _ in range(30_000)]


def trigrams(word):
    return [word[at : at + 3] for at in range(len(word) - 2)]


def job(client):
    bag = db.from_sequence(range(60), npartitions=60).map(words).flatten().map(trigrams).flatten()
    return max(count for _, count in bag.frequencies().compute())

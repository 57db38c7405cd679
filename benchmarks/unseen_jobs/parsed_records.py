"""A bag of log lines is matched by a regular expression and counted, under the GIL."""

import random
import re

import dask.bag as db

LINE = re.compile(r"(\w+) /item/(\d+) (\d{3})")


def lines(seed):
    chance = random.Random(seed)
    return [f"GET /item/{chance.randrange(500)} {chance.choice((200, 200, 404))}" for _ in range(220_000)]


def job(client):
    found = db.from_sequence(range(20), npartitions=20).map(lines).flatten().map(lambda line: LINE.match(line).groups())
    return max(count for _, count in found.filter(lambda each: each[2] == "404").pluck(1).frequencies().compute())

"""Small: a bag of log lines is searched with a regular expression, in pure Python, and the matches are counted."""

import random
import re

import dask.bag as db

ADDRESS = re.compile(r"from (\d+)\.\d+ .* status 5\d\d")


def lines(seed):
    chance = random.Random(seed)
    return [
        f"from {chance.randrange(200)}.{chance.randrange(200)} asked /{at} status {chance.choice((200, 404, 503))}"
        for at in range(80_000)
    ]


def job(client):
    log = db.from_sequence(range(48), npartitions=48).map(lines).flatten()
    failures = log.map(ADDRESS.match).filter(bool).map(lambda match: match[1])
    return max(dict(failures.frequencies()).values())

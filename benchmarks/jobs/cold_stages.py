"""Twelve stages in turn, each of four light tasks of 0.4 s, and each of a kind that has not run before.

It shows the price of keeping unmeasured kinds off the small workers.
"""

import time

STAGES = ["order", "weigh", "sift", "mix", "knead", "rest", "fold", "shape", "proof", "bake", "cool", "slice"]
EXPECTED = [start * 2 ** len(STAGES) for start in (1, 2, 3, 4)]


def double(value):
    time.sleep(0.4)
    return 2 * value


def job(client):
    values = [1, 2, 3, 4]
    for stage in STAGES:
        values = client.gather(client.map(double, values, key=[f"{stage}-{at}" for at in range(len(values))]))
    return values

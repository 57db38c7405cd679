"""Small: futures wait for a download, and then hash and compress it."""

import hashlib
import time
import zlib

import numpy as np


def download(number):
    time.sleep(0.06)
    return np.random.default_rng(number).integers(0, 16, 1_500_000, "u1").tobytes()


def summary(content):
    return hashlib.sha256(content).digest()[0] + len(zlib.compress(content, 1))


def job(client):
    return sum(client.gather(client.map(summary, client.map(download, range(150)))))

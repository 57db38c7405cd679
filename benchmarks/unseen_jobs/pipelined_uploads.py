"""Small: each file waits for a download, is hashed a number of times, and waits for an upload."""

import hashlib
import time

import dask


def download(number):
    time.sleep(0.05 + 0.01 * (number % 7))
    return bytes([number]) * 2_000_000


def digest(content):
    return [hashlib.blake2b(content, salt=bytes([turn])).digest() for turn in range(8)]


def upload(digests):
    time.sleep(0.06)
    return digests[0][0]


def job(client):
    files = [dask.delayed(upload)(dask.delayed(digest)(dask.delayed(download)(number))) for number in range(90)]
    return sum(dask.compute(*files))

"""Blobs of 40 MB are made, compressed and hashed by libraries that release the GIL."""

import hashlib
import zlib

import dask
import numpy as np


def log(day):
    return np.random.default_rng(day).integers(48, 58, 40_000_000, np.uint8).tobytes()


def job(client):
    packed = [dask.delayed(zlib.compress)(dask.delayed(log)(day), 1) for day in range(12)]
    digests = [dask.delayed(lambda blob: hashlib.sha256(blob).hexdigest())(blob) for blob in packed]
    return min(dask.compute(*digests))

"""Frames of a sensor are made, differenced and compressed, and their sizes are added."""

import zlib

import dask
import numpy as np


def frames(part):
    return np.random.default_rng(part).poisson(3, (10, 400, 400)).astype(np.int16)


def packed_bytes(stack):
    return len(zlib.compress(np.diff(stack, axis=0).tobytes(), 3))


def job(client):
    return sum(dask.compute(*(dask.delayed(packed_bytes)(dask.delayed(frames)(part)) for part in range(64))))

"""Large tables of counts are made apart, and added two at a time in a tree."""

import operator

import dask
import numpy as np


def sketch(seed):
    return np.bincount(np.random.default_rng(seed).integers(0, 6_000_000, 5_000_000), minlength=6_000_000)


def job(client):
    level = [dask.delayed(sketch)(seed) for seed in range(48)]
    while len(level) > 1:
        pairs = [dask.delayed(operator.add)(left, right) for left, right in zip(level[::2], level[1::2], strict=False)]
        level = pairs + level[2 * len(pairs) :]
    return int(level[0].max().compute())

"""Tiles of an image are joined four at a time and halved, level by level, until one is left."""

import dask
import numpy as np


def tile(row, column):
    return np.sqrt(np.random.default_rng([row, column]).random((1800, 1800)))


def halved(north_west, north_east, south_west, south_east):
    whole = np.block([[north_west, north_east], [south_west, south_east]])
    return whole.reshape(1800, 2, 1800, 2).mean(axis=(1, 3))


def part(row, column, side):
    if side == 1:
        return dask.delayed(tile)(row, column)
    half = side // 2
    return dask.delayed(halved)(
        *(part(row + down, column + across, half) for down in (0, half) for across in (0, half))
    )


def job(client):
    return [round(float(part(8 * image, 0, 8).mean().compute()), 5) for image in range(2)]

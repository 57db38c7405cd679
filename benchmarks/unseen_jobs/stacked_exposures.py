"""Exposures are calibrated with one shared flat field, and each night's are stacked with their extremes left out."""

import dask
import numpy as np

SIDE = 1900


def exposure(seed, flat):
    return np.random.default_rng(seed).normal(900, 30, (SIDE, SIDE)) / flat


def stacked(frames):
    cube = np.stack(frames)
    return float((cube.sum(axis=0) - cube.max(axis=0) - cube.min(axis=0)).mean())


def job(client):
    flat = dask.delayed(np.full)((SIDE, SIDE), 1.02)
    nights = [[dask.delayed(exposure)(4 * night + at, flat) for at in range(4)] for night in range(13)]
    return round(sum(dask.compute(*map(dask.delayed(stacked), nights))), 2)

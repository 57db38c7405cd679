"""A long signal is convolved with a chirp, in overlapping chunks, and its strong responses are counted."""

import dask.array as da
import numpy as np
import scipy.signal


def job(client):
    chirp = scipy.signal.chirp(np.linspace(0, 1, 2001), 5, 1, 300)
    signal = da.random.default_rng(8).standard_normal(160_000_000, chunks=4_000_000)
    response = signal.map_overlap(scipy.signal.fftconvolve, depth=1000, boundary=0, dtype=float, in2=chirp, mode="same")
    return int((abs(response) > 120).sum().compute())

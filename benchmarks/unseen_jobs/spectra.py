"""Large: 2.4 GB of signals stream through Fourier transforms with complex temporaries."""

import dask.array as da
import numpy as np


def job(client):
    signals = da.random.default_rng(0).random((36_000, 8192), chunks=(1500, -1))
    power = abs(da.fft.rfft(signals * np.hanning(8192))) ** 2
    return round(float(power.mean(axis=0)[10:].mean().compute()), 5)

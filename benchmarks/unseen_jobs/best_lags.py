"""Each pair of long signals is correlated through Fourier transforms, and only the best lag is kept."""

import dask
import numpy as np


def signal(seed):
    return np.random.default_rng(seed).normal(size=2**21)


def best_lag(left, right):
    length = 2 * len(left)
    return int(np.fft.irfft(np.fft.rfft(left, length) * np.fft.rfft(right, length).conj()).argmax())


def job(client):
    signals = [dask.delayed(signal)(seed) for seed in range(8)]
    lags = [dask.delayed(best_lag)(left, right) for at, left in enumerate(signals) for right in signals[at + 1 :]]
    return sum(dask.compute(*lags))

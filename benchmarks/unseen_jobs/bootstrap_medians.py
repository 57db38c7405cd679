"""Small: 400 resamples of one scattered column, of some 15 ms each."""

import numpy as np


def resampled_median(values, seed):
    return float(np.median(np.random.default_rng(seed).choice(values, 3 * len(values))))


def job(client):
    values = client.scatter(np.random.default_rng(1).lognormal(size=250_000))
    medians = client.gather([client.submit(resampled_median, values, seed) for seed in range(400)])
    return round(float(np.std(medians)), 9)

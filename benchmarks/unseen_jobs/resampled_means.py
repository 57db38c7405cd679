"""Samples stay on the workers, and are resampled in several rounds that the client waits for."""

import numpy as np


def sample(part, size=6_000_000):
    return np.random.default_rng(part).lognormal(size=size)


def resampled(values, seed):
    return float(values[np.random.default_rng(seed).integers(len(values), size=len(values))].mean())


def job(client):
    samples = client.map(sample, range(12))
    means = [np.mean(client.gather(client.map(resampled, samples, seed=seed))) for seed in range(6)]
    return round(float(np.std(means)), 6)

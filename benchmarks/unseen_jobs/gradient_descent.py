"""Large: 960 MB stay on the workers, and the client waits for each of 40 short steps over them."""

import numpy as np
from distributed import wait

FEATURES = 60


def examples(seed):
    return np.random.default_rng(seed).standard_normal((125_000, FEATURES))


def gradient(block, weights):
    return block.T @ (1 / (1 + np.exp(-block @ weights)) - (block[:, 0] > 0)) / len(block)


def job(client):
    wait(blocks := client.map(examples, range(16)))
    weights = np.zeros(FEATURES)
    for _ in range(40):
        weights = weights - np.mean(client.gather(client.map(gradient, blocks, weights=weights)), axis=0)
    return round(float(weights[0]), 6)

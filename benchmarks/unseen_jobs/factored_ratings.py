"""A matrix that stays in the workers' memory is factored by alternating least squares, in rounds."""

import numpy as np


def ratings(seed):
    return np.random.default_rng(seed).random((2500, 2000))


def normal_equations(block, items):
    users = np.linalg.solve(items.T @ items, items.T @ block.T).T
    return users.T @ users, users.T @ block, float(((block - users @ items.T) ** 2).sum())


def job(client):
    blocks, items = client.map(ratings, range(18)), np.random.default_rng(99).random((2000, 24))
    for _ in range(6):
        parts = client.gather([client.submit(normal_equations, block, items) for block in blocks])
        gram, moments, error = (sum(each) for each in zip(*parts, strict=True))
        items = np.linalg.solve(gram, moments).T
    return round(error)

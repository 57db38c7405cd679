"""One table, made by a task, is shared by the fits of a cross-validation."""

import dask
import numpy as np


def table():
    chance = np.random.default_rng(8)
    features = chance.normal(size=(150_000, 100))
    return np.column_stack([features, features @ chance.normal(size=100) + chance.normal(size=150_000)])


def score(rows, fold, penalty):
    held_out = np.arange(len(rows)) % 6 == fold
    train, test = rows[~held_out], rows[held_out]
    products = train.T @ train
    weights = np.linalg.solve(products[:-1, :-1] + penalty * np.eye(100), products[:-1, -1])
    return float(((test[:, :-1] @ weights - test[:, -1]) ** 2).mean())


def job(client):
    rows = dask.delayed(table)()
    scores = [dask.delayed(score)(rows, fold, 4.0**power) for fold in range(6) for power in range(8)]
    return round(min(dask.compute(*scores)), 6)

"""Many small models are fitted to one table that every worker needs, and the better half is fitted for longer."""

import numpy as np


def table():
    chance = np.random.default_rng(0)
    features = chance.normal(size=(300_000, 40))
    return features, features @ chance.normal(size=40) + chance.normal(size=len(features)) > 0


def error_rate(rate, data, steps):
    features, labels = data
    weights = np.zeros(features.shape[1])
    for _ in range(steps):
        weights -= rate * features.T @ (1 / (1 + np.exp(-features @ weights)) - labels) / len(labels)
    return float(((features @ weights > 0) != labels).mean())


def job(client):
    data, rates = client.submit(table), [0.05 * 1.3**step for step in range(16)]
    for steps in (2, 4, 8):
        errors = client.gather(client.map(error_rate, rates, data=data, steps=steps))
        rates = [rate for _, rate in sorted(zip(errors, rates, strict=True))[: len(rates) // 2]]
    return round(min(errors), 4)

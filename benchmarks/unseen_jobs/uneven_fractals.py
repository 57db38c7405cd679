"""Small: strips of a Julia set take very unequal times."""

import numpy as np


def strip(number):
    points = (np.linspace(-1.6, 1.6, 1500) + 1j * np.linspace(number, number + 1, 30)[:, None] / 40).ravel()
    steps = 0
    for _ in range(900):
        points = points * points + (-0.123 + 0.745j)
        points = points[abs(points) < 2]
        steps += len(points)
    return steps


def job(client):
    return client.submit(sum, client.map(strip, range(-60, 60))).result()

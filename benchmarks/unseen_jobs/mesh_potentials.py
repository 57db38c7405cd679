"""Sparse systems of unequal sizes are solved by factoring, so that each task's memory is its own."""

import numpy as np
import scipy.sparse
import scipy.sparse.linalg


def potential(side):
    line = scipy.sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (side, side))
    laplacian = scipy.sparse.kronsum(line, line, "csc")
    return float(scipy.sparse.linalg.spsolve(laplacian, np.ones(side * side)).max())


def job(client):
    return round(sum(client.gather(client.map(potential, [120 + 37 * number % 230 for number in range(26)]))))

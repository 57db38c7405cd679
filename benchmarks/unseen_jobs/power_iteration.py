"""A persisted matrix is multiplied by a vector, in 20 rounds that the client waits for."""

import dask.array as da
import numpy as np
from distributed import wait


def job(client):
    wait(matrix := da.random.default_rng(1).random((12_000, 12_000), chunks=(500, 12_000)).persist())
    vector = np.ones(12_000)
    for _ in range(20):
        image = (matrix @ vector).compute()
        vector = image / np.linalg.norm(image)
    return round(float(np.linalg.norm(image)), 4)

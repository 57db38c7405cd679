"""An array of 2.7 GB is kept in memory and read eight times. An even share of it overflows a small worker."""

import dask.array as da
import numpy as np
from distributed import wait

BLOCKS, LENGTH, BANDS = 80, 2**22, 8
BAND = 2**59
EXPECTED = [BLOCKS * LENGTH * (BANDS - band) // BANDS for band in range(BANDS)]


def banded_noise(block_id=None):
    """Random, so that it does not compress, yet with equally many values in each band."""
    values = np.random.default_rng(block_id).integers(BAND, size=(LENGTH // BANDS, BANDS))
    values += BAND * np.arange(BANDS)
    return values.ravel()


def job(client):
    held = client.persist(da.map_blocks(banded_noise, chunks=((LENGTH,) * BLOCKS,), meta=np.empty(0, np.int64)))
    wait(held)
    return [int(client.compute((held >= band * BAND).sum()).result()) for band in range(BANDS)]

"""A large board of Conway's game is advanced, with an exchange of the tiles' borders in each generation."""

import dask.array as da
import numpy as np


def generation(tile):
    around = sum(np.roll(tile, (down, right), (0, 1)) for down in (-1, 0, 1) for right in (-1, 0, 1)) - tile
    return ((around == 3) | ((around == 2) & (tile == 1))).astype("u1")


def job(client):
    board = da.random.default_rng(5).integers(0, 2, (15_000, 15_000), dtype="u1", chunks=5000)
    for _ in range(4):
        board = board.map_overlap(generation, depth=1, boundary="periodic", dtype="u1")
    return int(board.sum().compute())

"""A project's own Dask code. test_pipeline.py holds it to its budgets."""

import dask.array as da
import numpy as np

WINDOW = 20


def smooth(block):
    windows = np.lib.stride_tricks.sliding_window_view(block, WINDOW)
    ordered = np.sort(windows, axis=1)
    return ordered[:, WINDOW // 2].max(keepdims=True)


def highest_median(length):
    signal = da.random.default_rng(0).random(length, chunks=250_000)
    return signal.map_blocks(smooth, chunks=(1,), dtype=float).max()

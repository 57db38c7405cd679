"""A vectorised hash. It is separate from the kernels, so that a scan's workers need not import numba."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

_U = np.uint64


def mixed(numbers: NDArray[Any], salt: int) -> NDArray[np.float64]:
    """SplitMix64 of each number, scaled to [0, 1). Linear hashes with different salts would not be independent."""
    z = (numbers.astype(np.uint64) + _U(salt * 0xD1B54A32D192ED03 % 2**64)) * _U(0x9E3779B97F4A7C15)
    z = (z ^ (z >> _U(30))) * _U(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> _U(27))) * _U(0x94D049BB133111EB)
    return np.asarray(((z ^ (z >> _U(31))) >> _U(11)) / 2.0**53)

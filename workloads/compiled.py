"""What the array code of all workloads shares."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
_F = TypeVar("_F", bound=Callable[..., Any])
# Kernels make their indices unsigned, which spares numba's check for negative ones in the inner loops.
U = np.uint64


def kernel(function: _F) -> _F:
    return cast(_F, numba.njit(nogil=True, cache=True, error_model="numpy")(function))


def first_of_each(ordered: Array) -> Array:
    """Flags the first of each run of equal values."""
    first = np.ones(len(ordered), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=first[1:])
    return first


def ranges(indptr: Array, rows: Array) -> tuple[Array, Array]:
    """For some rows of a CSR array: their own ``indptr``, and the positions of their entries."""
    starts, lengths = indptr[rows], indptr[rows + 1] - indptr[rows]
    own = np.concatenate([[0], np.cumsum(lengths)])
    return own, np.repeat(starts - own[:-1], lengths) + np.arange(own[-1])


def mixed(numbers: Array, salt: int) -> Array:
    """SplitMix64 of each number, from 0 to 1. Linear hashes with different salts would not be independent."""
    z = (numbers.astype(np.uint64) + U(salt * 0xD1B54A32D192ED03 % 2**64)) * U(0x9E3779B97F4A7C15)
    z = (z ^ (z >> U(30))) * U(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> U(27))) * U(0x94D049BB133111EB)
    return np.asarray(((z ^ (z >> U(31))) >> U(11)) / 2.0**53)

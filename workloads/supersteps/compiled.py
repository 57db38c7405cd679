"""The numba decorator and the array helpers that the graph and text workloads share."""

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

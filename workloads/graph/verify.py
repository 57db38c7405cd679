"""Compares the engine's answer with an algorithm's serial reference."""

from __future__ import annotations

import numpy as np

from dask_ballast.workloads.supersteps.compiled import Array

# Floating-point sums depend on their order, which differs between the engine and the reference.
_TOLERANCE = 1e-9


def _agree(found: Array, expected: Array) -> Array:
    if expected.dtype.kind == "f":
        return np.isclose(found, expected, rtol=_TOLERANCE, atol=0)
    return np.asarray(found == expected)


def wrong_value(found: Array, expected: Array) -> int | None:
    """The first vertex whose value is wrong."""
    wrong = np.flatnonzero(~_agree(found, expected))
    return int(wrong[0]) if len(wrong) else None


def ranking_is_right(vertices: Array, scores: Array, expected: Array, top: int) -> bool:
    """``vertices`` and ``scores`` are in order of rank; ``expected`` has every vertex's score."""
    candidates = np.flatnonzero(expected > 0)
    best = candidates[np.argsort(-expected[candidates], kind="stable")[:top]]
    if len(best) != len(vertices) or not _agree(scores, expected[best]).all():
        return False
    if expected.dtype.kind == "f":  # scores that differ only by rounding may swap places
        return bool(_agree(scores, expected[vertices]).all())
    return bool(np.array_equal(vertices, best))

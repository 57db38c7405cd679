"""Where a graph's edges come from."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# A column of ids: 64-bit integers in NumPy, or text in Arrow.
Ids = Any


class EdgeBatch(NamedTuple):
    sources: Ids
    targets: Ids
    weights: NDArray[np.float64] | None = None


class IdsTooLarge(Exception):
    """An integer id does not fit 64 bits, so the file must be read again with ids as text."""


class Source:
    """A graph that any process can read for itself, a bounded batch at a time."""

    # The file lists each edge once and means both directions.
    symmetric = False
    text_ids = False
    # Set where the ids are known without reading the edges.
    id_range: range | None = None
    # What was guessed about the weights.
    doubt: str | None = None
    # How its file was read, once it has been.
    account: str | None = None

    def batches(self, weighted: bool) -> Iterator[EdgeBatch]:
        raise NotImplementedError

    def lone_vertices(self) -> Iterator[Ids]:
        """Ids that may have no edge."""
        return iter(())

"""``Source``: the interface of every reader and generator of edges."""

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
    """A graph that any process can read independently, in batches of bounded size."""

    # The file lists each edge once and means both directions.
    symmetric = False
    text_ids = False
    # Set where the ids are known without reading the edges.
    id_range: range | None = None
    # A warning if the weight column was guessed.
    doubt: str | None = None
    # A line for the user on how the file was read, set after reading.
    account: str | None = None

    def batches(self, weighted: bool) -> Iterator[EdgeBatch]:
        raise NotImplementedError

    def lone_vertices(self) -> Iterator[Ids]:
        """Ids that are listed apart from the edges, and so may have no edge."""
        return iter(())

"""Which fragment each row belongs to: first its group of workers, then its worker in that group."""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dask_ballast.workloads.supersteps.hashing import mixed

_MOST_PIVOTS = 4096


@dataclass(frozen=True)
class Extent:
    """The key's range: its least and greatest number, or a sorted sample of its distinct texts."""

    low: float = 0.0
    high: float = 0.0
    pivots: tuple[Any, ...] = ()

    @staticmethod
    def of(keys: Iterable[pa.Array]) -> Extent:
        ends: list[float] = []
        texts: set[Any] = set()
        for key in keys:
            if _is_text(key):
                texts.update(_thinned(key.drop_null().unique().sort()).to_pylist())
            elif len(finite := (numbers := _numbers(key))[np.isfinite(numbers)]):
                ends += [finite.min(), finite.max()]
        return Extent(min(ends, default=0.0), max(ends, default=0.0), tuple(_thinned(sorted(texts))))

    def positions(self, key: pa.Array) -> NDArray[Any]:
        """Each key's position in the range, from 0 to 1. Nulls come first."""
        if _is_text(key):
            distinct, codes = _encoded(key)
            ranks = np.searchsorted(np.array(self.pivots, object), np.array(distinct, object))
            return np.asarray(np.append(ranks, 0)[codes] / max(1, len(self.pivots)))
        shares = (_numbers(key) / 2 - self.low / 2) / (self.high / 2 - self.low / 2 or 1)
        return np.asarray(np.nan_to_num(shares).clip(0, 1))


@dataclass(frozen=True)
class Fragmenting:
    """There is a fragment per worker, numbered group by group."""

    between: str
    within: str
    group_sizes: tuple[int, ...]
    extent: Extent

    def fragments(self, key: pa.Array | None, rows: NDArray[Any]) -> NDArray[Any]:
        sizes = np.array(self.group_sizes)
        # A group gets a share for each of its workers.
        slots = self._choice(self.between, key, rows, sizes.sum())
        if self.within == self.between:
            return slots
        groups = np.repeat(np.arange(len(sizes)), sizes)[slots]
        return np.asarray((sizes.cumsum() - sizes)[groups] + self._choice(self.within, key, rows, sizes[groups]))

    def _choice(self, method: str, key: pa.Array | None, rows: NDArray[Any], count: Any) -> NDArray[Any]:
        if method == "round-robin":
            return np.asarray(rows % count)
        positions = self.extent.positions(key) if method == "range" else _hashed(key)
        return np.asarray(np.minimum((positions * count).astype(np.int64), count - 1))


def _hashed(key: pa.Array) -> NDArray[Any]:
    if not _is_text(key):
        return mixed((np.nan_to_num(_numbers(key)) + 0.0).view(np.uint64), salt=5)
    distinct, codes = _encoded(key.cast(pa.large_binary()))
    return mixed(np.array([*map(zlib.crc32, distinct), 0]), salt=5).take(codes)


def _is_text(key: pa.Array) -> bool:
    return not (pa.types.is_primitive(key.type) or pa.types.is_decimal(key.type))


def _numbers(key: pa.Array) -> NDArray[Any]:
    if pa.types.is_temporal(key.type):
        key = key.view(pa.int32() if key.type.bit_width == 32 else pa.int64())
    return np.asarray(key.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def _encoded(key: pa.Array) -> tuple[list[Any], NDArray[Any]]:
    """The distinct values, and each row's place among them; -1 for a null."""
    encoded = pc.dictionary_encode(key)
    return encoded.dictionary.to_pylist(), encoded.indices.fill_null(-1).to_numpy()


def _thinned(ordered: Any) -> Any:
    return ordered[:: 1 + len(ordered) // _MOST_PIVOTS]

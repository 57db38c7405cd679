"""Aggregates without a hash table, where the keys have few possible values: each group has a slot in an array."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

# Rows are processed in chunks that fit the CPU cache.
_CHUNK_ROWS = 2**16
# More slots than the first number are used only if there are enough rows to pay for clearing them.
_FEW_SLOTS, _MOST_SLOTS = 2**12, 2**21


class _Key(NamedTuple):
    codes: pa.ChunkedArray
    low: int
    # The number of codes, including a last one for null.
    size: int
    words: pa.Array | None


def _keys_of(columns: Sequence[pa.ChunkedArray]) -> list[_Key] | None:
    """The grouping columns as integer codes, or None if there may be too many groups."""
    keys = []
    for column in columns:
        if pa.types.is_dictionary(column.type):
            words = column.chunks[-1].dictionary
            keys.append(_Key(pa.chunked_array([chunk.indices for chunk in column.chunks]), 0, len(words) + 1, words))
        elif _is_integer_like(column.type):
            codes = _numbers(column)
            low, high = (end or 0 for end in pc.min_max(codes).as_py().values())
            keys.append(_Key(codes, low, high - low + 2, None))
        else:
            return None
    most = min(_MOST_SLOTS, max([_FEW_SLOTS, *(4 * len(column) for column in columns)]))
    return keys if math.prod(key.size for key in keys) <= most else None


def _is_supported(kind: pa.DataType, part: str) -> bool:
    summable = pa.types.is_floating(kind) or pa.types.is_signed_integer(kind)
    return bool(part == "count" or summable or (part != "sum" and _is_integer_like(kind)))


def aggregated(
    groups: Sequence[pa.ChunkedArray], parts: Sequence[tuple[pa.ChunkedArray, str]], chosen: pa.Array | None = None
) -> list[pa.Array] | None:
    """The keys of the groups that have ``chosen`` rows, then a column for each partial aggregate in ``parts``.

    Returns None if the types or the number of groups rule out this method.
    """
    if not all(map(len, groups)) or not all(_is_supported(column.type, part) for column, part in parts):
        return None
    if (keys := _keys_of(groups)) is None:
        return None
    # Filtered-out rows and nulls go to slot 0, which is faster than copying the other rows.
    size = 1 + math.prod(key.size for key in keys)
    totals = [_Aggregate(column, part, size) for column, part in parts]
    rows = np.zeros(size, np.int64)
    columns = [key.codes for key in keys] + [total.column for total in totals] + [chosen] * (chosen is not None)
    # Workers return freed memory to the OS at once, so allocating per chunk would cost more than the aggregation.
    narrow = np.int16 if size < 2**15 else np.int32
    scratch = [_scratch(kind) for kind in (narrow, narrow, np.intp, np.int64)]
    for batch in pa.table(columns, list(map(str, range(len(columns))))).to_batches(_CHUNK_ROWS):
        slots, codes, wide, numbers = (array[: len(batch)] for array in scratch)
        _find_slots(keys, batch.columns, slots, codes)
        if chosen is not None:
            slots *= _flags(batch.columns[-1])
        if keys:
            np.copyto(wide, slots)
            slots = wide
        _count(rows, slots)
        for total, values in zip(totals, batch.columns[len(keys) :], strict=False):
            total.add(slots, values, numbers)
    if not keys:  # an ungrouped aggregate has one row, even with no input
        return [total.result(rows, np.array([1])) for total in totals]
    filled, found = 1 + np.flatnonzero(rows[1:]), []
    for key, group, codes in zip(keys, groups, np.unravel_index(filled - 1, [key.size for key in keys]), strict=True):
        values = pa.array(codes + key.low, mask=codes == key.size - 1)
        found.append(_as(values, group.type) if key.words is None else key.words.take(values))
    return found + [total.result(rows, filled) for total in totals]


class _Aggregate:
    def __init__(self, column: pa.ChunkedArray, part: str, size: int) -> None:
        self._kind, self._part = column.type, part
        self.column = _numbers(column) if _is_integer_like(column.type) else column
        self._nulls = np.zeros(size, np.int64)
        if pa.types.is_floating(column.type):
            self._values: NDArray[Any] = np.full(size, 0.0 if part == "sum" else np.nan)
        else:
            self._values = np.full(size, {"min": 2**63 - 1, "max": -(2**63)}.get(part, 0), np.int64)

    def add(self, slots: NDArray[Any], values: pa.Array, scratch: NDArray[Any]) -> None:
        if values.null_count:
            valid = _flags(values.is_valid())
            _count(self._nulls, slots[valid == 0])
            slots = slots * valid
        if self._part == "count":
            return
        numbers = _filled(values, 0)
        if numbers.dtype != self._values.dtype:
            np.copyto(scratch := scratch.view(self._values.dtype), numbers)
            numbers = scratch
        if self._part == "sum" and len(self._values) == 2 and np.isfinite(total := np.einsum("i,i", numbers, slots)):
            self._values[1] += total
        else:
            with np.errstate(invalid="ignore", over="ignore"):
                {"sum": np.add, "min": np.fmin, "max": np.fmax}[self._part].at(self._values, slots, numbers)

    def result(self, rows: NDArray[Any], filled: NDArray[Any]) -> pa.Array:
        counts = (rows - self._nulls)[filled]
        if self._part == "count":
            return pa.array(counts)
        values = pa.array(self._values[filled], mask=counts == 0)
        return values if self._part == "sum" else _as(values, self._kind)


def _count(counts: NDArray[Any], slots: NDArray[Any]) -> None:
    if len(counts) == 2:
        counts[1] += np.count_nonzero(slots)
    elif len(counts) <= _FEW_SLOTS:
        counts += np.bincount(slots, minlength=len(counts))
    else:
        np.add.at(counts, slots, 1)


def _scratch(kind: Any) -> NDArray[Any]:
    return np.frombuffer(pa.allocate_buffer(_CHUNK_ROWS * np.dtype(kind).itemsize), kind)


def _find_slots(keys: list[_Key], columns: Sequence[pa.Array], slots: NDArray[Any], codes: NDArray[Any]) -> None:
    """Write each row's slot, counted from 1, into ``slots``."""
    slots[:] = 0
    for key, column in zip(keys, columns, strict=False):
        # The cast may wrap around, but the difference is still right in modular arithmetic.
        np.copyto(codes, _filled(column, key.low), casting="unsafe")
        codes -= np.array(key.low).astype(codes.dtype)
        if column.null_count:
            codes[_flags(column.is_valid()) == 0] = key.size - 1
        slots *= key.size
        slots += codes
    slots += 1


def _filled(values: pa.Array, filler: int) -> NDArray[Any]:
    return np.asarray((values.fill_null(filler) if values.null_count else values).to_numpy())


def _flags(bits: pa.Array) -> NDArray[np.uint8]:
    """Unpack a boolean array to bytes. Arrow's own conversion is slower, going bit by bit."""
    start, skipped = divmod(bits.offset, 8)
    packed = np.frombuffer(bits.buffers()[1] or b"", np.uint8)[start:]
    return np.unpackbits(packed, count=skipped + len(bits), bitorder="little")[skipped:]


def _is_integer_like(kind: pa.DataType) -> bool:
    types = pa.types
    return bool((types.is_integer(kind) and kind != pa.uint64()) or types.is_date32(kind) or types.is_boolean(kind))


def _numbers(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return column if pa.types.is_integer(column.type) else column.cast(pa.int32())


def _as(values: pa.Array, kind: pa.DataType) -> pa.Array:
    return (values.cast(pa.int32()) if kind == pa.date32() else values).cast(kind, safe=False)

"""Stores columns of text with few distinct values as codes into a dictionary."""

from __future__ import annotations

from collections.abc import Collection, Iterable

import pyarrow as pa
import pyarrow.compute as pc

_MOST_WORDS = 2**15 - 1


def coded_table(batches: Iterable[pa.RecordBatch], coded: Collection[str]) -> pa.Table:
    """The batches, of which there must be one. Each is encoded as it comes, so the text is never held whole."""
    columns: dict[str, _Column] = {}
    for batch in batches:
        columns = columns or {field.name: _Column(field.type, field.name in coded) for field in batch.schema}
        for column, values in zip(columns.values(), batch.columns, strict=True):
            column.add(values)
    return pa.table({name: column.whole() for name, column in columns.items()})


class _Column:
    def __init__(self, kind: pa.DataType, coded: bool) -> None:
        # While there is a dictionary, the chunks are codes into it.
        self._words = pa.array([], kind) if coded and kind in (pa.string(), pa.large_string()) else None
        self._chunks: list[pa.Array] = []

    def add(self, values: pa.Array) -> None:
        if self._words is not None:
            own = values.dictionary_encode()
            new = own.dictionary.filter(pc.invert(pc.is_in(own.dictionary, self._words)))
            self._words = words = pa.concat_arrays([self._words, new])
            if len(words) <= _MOST_WORDS:
                values = pc.index_in(own.dictionary, words).cast(pa.int16()).take(own.indices)
            else:
                self._words, self._chunks = None, [words.take(codes) for codes in self._chunks]
        self._chunks.append(values)

    def whole(self) -> pa.ChunkedArray:
        if self._words is None:
            return pa.chunked_array(self._chunks)
        return pa.chunked_array([pa.DictionaryArray.from_arrays(codes, self._words) for codes in self._chunks])

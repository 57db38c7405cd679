"""Converts what a user's job returns to the table that is stored with the run."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

_MOST_CHARACTERS = 10_000


def as_table(answer: Any) -> pd.DataFrame:
    if answer is None:
        return pd.DataFrame()
    frame = _frame(answer)
    if frame.index.names != [None] or not frame.index.equals(pd.RangeIndex(len(frame))):
        frame = frame.reset_index(allow_duplicates=True)
    names = pd.Series([str(name) for name in frame.columns], dtype=object)
    names += names.groupby(names).cumcount().map(lambda count: f".{count}" if count else "")
    return pd.DataFrame({name: _storable(name, frame.iloc[:, at]) for at, name in enumerate(names)})


def _frame(answer: Any) -> pd.DataFrame:
    if isinstance(answer, pd.DataFrame | pd.Series):
        return pd.DataFrame(answer)
    if hasattr(answer, "__arrow_c_stream__"):  # of Arrow, Polars or DuckDB
        with suppress(pa.ArrowException):
            return pd.DataFrame(pa.table(answer).to_pandas(integer_object_nulls=True))
    if hasattr(answer, "__array__") and (array := np.asanyarray(answer)).ndim:
        if array.ndim == 2 or array.dtype.names:
            return pd.DataFrame(array)
        axes = [range(length) for length in array.shape]
        cells = pd.MultiIndex.from_product(axes, names=[f"axis_{at}" for at in range(array.ndim)])
        return pd.DataFrame({"value": array.ravel()}, cells if array.ndim > 1 else None)
    if isinstance(answer, Mapping):
        columns = all(isinstance(values, list | np.ndarray) and np.ndim(values[:1]) == 1 for values in answer.values())
        if columns and len({len(values) for values in answer.values()}) == 1:
            return pd.DataFrame({name: _column(list(values)) for name, values in answer.items()})
        return pd.DataFrame({"key": _column(list(answer)), "value": _column(list(answer.values()))})
    if not isinstance(answer, list | tuple | set | frozenset | range):
        return pd.DataFrame({"value": _column([answer[()] if isinstance(answer, np.ndarray) else answer])})
    rows: list[Any] = list(answer)
    if rows and all(isinstance(row, Mapping) for row in rows):
        names = dict.fromkeys(name for row in rows for name in row)
        return pd.DataFrame({name: _column([row.get(name) for row in rows]) for name in names})
    if rows and all(isinstance(row, tuple | list) and len(row) == len(rows[0]) > 0 for row in rows):
        return pd.DataFrame(dict(enumerate(_column(list(values)) for values in zip(*rows, strict=True))))
    return pd.DataFrame({"value": _column(rows)})


def _column(values: list[Any]) -> pd.Series[Any]:
    """Build a column without letting pandas convert integers to floats next to a null or a float."""
    column = pd.Series(values, dtype=object)
    return column.infer_objects() if len(set(map(type, values))) == 1 else column


def _storable(name: str, column: pd.Series[Any]) -> pd.Series[Any]:
    """The column, as text if it has mixed types or arbitrary objects, which Parquet cannot hold."""
    with suppress(pa.ArrowException, OverflowError, TypeError, ValueError):
        kind = pa.array(column, from_pandas=True).type
        if not pa.types.is_struct(kind):
            return column.astype("Int64") if column.dtype == object and kind == pa.int64() else column
    with np.printoptions(threshold=_MOST_CHARACTERS, floatmode="unique"):
        texts = [None if value is None else value if isinstance(value, str) else repr(value) for value in column]
    cut = any(
        text and len(text) > _MOST_CHARACTERS and text is not value for text, value in zip(texts, column, strict=True)
    )
    warnings.warn(
        f"the job's result has values in {name!r} that a table cannot hold, so they are kept as text"
        f"{f', cut at {_MOST_CHARACTERS:,} characters' * cut}; return a DataFrame or an array to keep them as they are",
        stacklevel=1,
    )
    kept = [
        text if text is value else text and text[:_MOST_CHARACTERS] for text, value in zip(texts, column, strict=True)
    ]
    return pd.Series(kept, column.index, dtype=object)

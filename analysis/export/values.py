"""Converts table cells to values that JSON and Excel can hold without losing precision."""

from __future__ import annotations

import json
import math
from datetime import date, time, timedelta
from typing import Any

import numpy as np
import pandas as pd


def plain(value: Any) -> Any:
    """Convert to a JSON type. pandas' own writer keeps only 15 decimal places, and turns infinity into null."""
    if isinstance(value, np.ndarray | list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return {str(name): plain(item) for name, item in value.items()}
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return None
    if isinstance(value, timedelta | np.timedelta64):
        return pd.Timedelta(value).isoformat()
    if isinstance(value, date | time | np.datetime64):
        return (pd.Timestamp(value) if isinstance(value, np.datetime64) else value).isoformat().replace("+00:00", "Z")
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, bytes):
        return value.hex()
    is_json = isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))
    return value if is_json else str(value)


def records_json(table: pd.DataFrame, indent: int | None = None) -> str:
    columns = [[plain(value) for value in table.iloc[:, at].tolist()] for at in range(table.shape[1])]
    return json.dumps(
        [dict(zip(map(str, table), row, strict=True)) for row in zip(*columns, strict=True)], indent=indent
    )

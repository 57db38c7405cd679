"""Converts an experiment given as Python objects (DataFrames, functions, paths) to the values of a TOML file."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dask_ballast.mapping.strategies.strategy import Strategy
from dask_ballast.store.errors import BallastError
from dask_ballast.workloads.inputs.frames import as_file, is_dask_frame
from dask_ballast.workloads.user_job import reference_to


def as_document(keys: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """DataFrames become files in the folder. The options of a cluster's class stay as they are."""
    return {
        key: value if key == "parameters" else _cluster(value) if key == "cluster" else _as_file_value(value, folder)
        for key, value in keys.items()
    }


def _cluster(keys: Any) -> Any:
    return (
        {key: str(value) if isinstance(value, Path) else value for key, value in keys.items()}
        if isinstance(keys, Mapping)
        else keys
    )


def _as_file_value(value: Any, folder: Path) -> Any:
    if isinstance(value, pd.DataFrame):
        return str(as_file(value, folder))
    if is_dask_frame(value):
        raise BallastError(
            "an experiment starts its own clusters, so it takes no Dask DataFrame; write that to Parquet"
        )
    if isinstance(value, Mapping):
        return {key: _as_file_value(item, folder) for key, item in value.items()}
    if isinstance(value, list | tuple | range | np.ndarray | pd.Series | pd.Index):
        return [_as_file_value(item, folder) for item in value]
    if callable(value) and not isinstance(value, Strategy):
        return reference_to(value)
    return str(value) if isinstance(value, Path) else value.item() if isinstance(value, np.generic) else value

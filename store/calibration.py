"""A store's ``calibration.json``: what ``ballast calibrate`` measured."""

from __future__ import annotations

import json
import math
from pathlib import Path
from typing import Any

from dask_ballast.store.errors import BallastError
from dask_ballast.store.json_files import write_json
from dask_ballast.store.schema import CALIBRATION

_FORMAT = 1


def read_calibration(store: Path) -> dict[str, Any]:
    """Empty if the store has none."""
    path = store / CALIBRATION
    if not path.exists():
        return {}
    try:
        stored: dict[str, Any] = json.loads(path.read_text("utf-8"))
        newer = stored["format"] > _FORMAT
        if not newer and not all(0 <= cost["median"] < math.inf for cost in stored.get("costs", {}).values()):
            raise ValueError
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        raise BallastError(f"{path}: is damaged; delete it, and run 'ballast calibrate' again") from None
    if newer:
        raise BallastError(f"{path}: has format {stored['format']}; upgrade dask-ballast")
    return stored


def write_calibration(store: Path, **parts: Any) -> None:
    """Parts that are not given stay as they were."""
    try:
        write_json(store / CALIBRATION, read_calibration(store) | parts | {"format": _FORMAT})
    except OSError as error:
        raise BallastError(f"{store}: cannot be written ({error.strerror}); choose another store") from None

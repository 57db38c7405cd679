"""A store's ``predictions`` folder: the answers of ``predict`` and the curves of ``advise``."""

from __future__ import annotations

import hashlib
import json
import warnings
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from dask_ballast.store.json_files import write_json
from dask_ballast.store.schema import PREDICTIONS

_T = TypeVar("_T")
_CURVE = "advice/curve.json"


def save(run: Path, question: str, prediction: Any) -> None:
    """It replaces an earlier answer to the same question."""
    _write(_folder(run) / f"{hashlib.blake2b(question.encode(), digest_size=8).hexdigest()}.json", asdict(prediction))


def save_curve(run: Path, points: Sequence[Any]) -> None:
    _write(_folder(run) / _CURVE, [asdict(point) for point in points])


def saved(run: Path, kind: Callable[..., _T]) -> list[_T]:
    return [each for _, path in stamps(run) for each in _read(path, lambda fields: [kind(**fields)])]


def saved_curve(run: Path, kind: Callable[..., _T]) -> list[_T]:
    return _read(_folder(run) / _CURVE, lambda points: [kind(**point) for point in points])


def stamps(run: Path) -> list[tuple[int, Path]]:
    """The files of a run's predictions with their times, oldest first."""
    try:
        return sorted((path.stat().st_mtime_ns, path) for path in _folder(run).glob("*.json"))
    except OSError:  # pruned just now
        return []


def _folder(run: Path) -> Path:
    return run.parent / PREDICTIONS / run.stem


def _read(path: Path, convert: Callable[[Any], list[_T]]) -> list[_T]:
    try:
        return convert(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return []
    except (OSError, ValueError, TypeError):
        warnings.warn(f"{path}: is damaged; delete it", stacklevel=1)
        return []


def _write(path: Path, value: object) -> None:
    try:
        write_json(path, value)
    except OSError as error:
        warnings.warn(
            f"{path.parent}: cannot be written ({error.strerror}), so no dashboard will show this", stacklevel=1
        )

"""Resolves an experiment's strategy, given as a name, as ``file.py:Class`` with parameters, or as an object."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

from dask_ballast.mapping.strategies.registry import resolve
from dask_ballast.mapping.strategies.strategy import Strategy
from dask_ballast.store.errors import BallastError
from dask_ballast.workloads.user_job import file_of, load_reference, reference_in


class Chosen(NamedTuple):
    name: str
    # The user's own strategy. None for a built-in or installed one, which is made from its name with each run's seed.
    own: Strategy | None
    parameters: dict[str, Any]
    files: list[Path]


def choose(given: Any, parameters: dict[str, Any], folder: Path) -> Chosen:
    """Resolve ``given``. ``parameters`` apply only to a ``file.py:Class``, and are ignored for other strategies."""
    if not isinstance(given, str):
        own = resolve(given)
        return Chosen(own.name, own, own.parameters, [])
    if ":" not in given:
        resolve(given)
        return Chosen(given, None, {}, [])
    try:
        kind, _ = load_reference(reference := reference_in(folder, given))
    except ValueError as error:
        raise BallastError(f"strategy: {error}") from None
    if not (isinstance(kind, type) and issubclass(kind, Strategy)):
        raise BallastError(f"strategy: {given} must be a subclass of dask_ballast.Strategy")
    try:
        own = kind(**parameters)
    except Exception as error:
        raise BallastError(f"strategy: {given} cannot be made ({error!r}); check [parameters]") from None
    return Chosen(own.name, own, own.parameters | parameters, file_of(reference))

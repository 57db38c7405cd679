"""Replacements of Dask's attributes that can be taken back."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any


class Patches:
    def __init__(self) -> None:
        self._undo: list[Callable[[], object]] = []

    def attribute(self, owner: Any, name: str, value: object) -> None:
        if name in vars(owner):
            self._undo.append(partial(setattr, owner, name, vars(owner)[name]))
        else:
            self._undo.append(partial(delattr, owner, name))
        setattr(owner, name, value)

    def item(self, mapping: dict[str, Any], key: str, value: object) -> None:
        if key in mapping:
            self._undo.append(partial(mapping.__setitem__, key, mapping[key]))
        else:
            self._undo.append(partial(mapping.pop, key))
        mapping[key] = value

    def handler(self, handlers: dict[str, Any], key: str, function: Callable[..., object]) -> None:
        """Dask caches every handler that it has called, for good. So it gets one that lets go of ``function``."""
        held = [function]

        def forward(*args: Any, **kwargs: Any) -> object:
            return held[0](*args, **kwargs)

        forward.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
        self._undo.append(held.clear)
        self.item(handlers, key, forward)

    def undo(self) -> None:
        while self._undo:
            self._undo.pop()()

"""Which of the user's functions a task calls. Its name does not say: many are called ``process`` or ``lambda``."""

from __future__ import annotations

from functools import partial
from itertools import islice
from types import FunctionType, MethodType
from typing import Any

from dask._task_spec import _execute_subgraph
from dask.task_spec import DataNode, Task

from dask_ballast.monitor.bounded import keep_newest

# How much of a task is searched, and how many layers of a collection are remembered.
_MOST_PARTS, _MOST_ARGUMENTS, _MOST_LAYERS = 200, 8, 1000
_by_layer: dict[Any, int | None] = {}


def own_function(spec: Any) -> int | None:
    """A digest of the function that the task calls, if that is the user's. It holds within this process only."""
    return _digest(getattr(spec, "func", None))


def code_of(key: Any, spec: Any) -> int | None:
    """Likewise of all the user's functions in the task, which may be fused, or get them as arguments."""
    if (digest := own_function(spec)) is not None:
        return digest
    if type(key) is not tuple:
        return _search(spec)
    if key[0] not in _by_layer:
        _by_layer[key[0]] = _search(spec)
        keep_newest(_by_layer, _MOST_LAYERS)
    return _by_layer[key[0]]


def _digest(function: object) -> int | None:
    # By type, since reading an attribute of any other object may run the user's code.
    if type(function) is MethodType:
        function = function.__func__
    if type(function) is not FunctionType:
        return None
    if type(wrapped := vars(function).get("__wrapped__")) is FunctionType:
        function = wrapped
    return None if str(function.__module__).partition(".")[0] in ("dask", "distributed") else hash(function.__code__)


def _search(spec: Any) -> int | None:
    parts, digests = [spec], set()
    for part in islice(parts, _MOST_PARTS):
        kind = type(part)
        if issubclass(kind, Task) and part.func is _execute_subgraph:
            parts += islice(part.args[0].values(), _MOST_PARTS)
        elif issubclass(kind, Task | partial):
            named = part.keywords if issubclass(kind, partial) else part.kwargs
            parts += (part.func, *part.args[:_MOST_ARGUMENTS], *islice(named.values(), _MOST_ARGUMENTS))
        elif kind is DataNode:
            parts.append(part.value)
        elif callable(part):
            digests.add(_digest(part) or _digest(vars(kind).get("__call__")))
    digests.discard(None)
    return hash(frozenset(digests)) if digests else None

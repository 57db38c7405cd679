"""Identifies the user's functions that a task calls. Keys cannot: many are called ``process`` or ``lambda``."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from types import CodeType, FunctionType, MethodType
from typing import Any

from dask._task_spec import _execute_subgraph
from dask.task_spec import DataNode, Task

from dask_ballast.monitor.bounded import keep_newest
from dask_ballast.monitor.lines.frames import BY_VALUE

# How much of a task is searched, and how many layers of a collection are remembered.
_MOST_PARTS, _MOST_ARGUMENTS, _MOST_LAYERS = 200, 8, 1000
_by_layer: dict[Any, int | None] = {}


def own_function(spec: Any) -> int | None:
    """A digest of the function that the task calls, if that is the user's. It holds within this process only."""
    return hash(function.__code__) if (function := _user_function(getattr(spec, "func", None))) else None


def code_of(key: Any, spec: Any) -> int | None:
    """A digest of all the user's functions in the task, including fused ones and those passed as arguments."""
    if (digest := own_function(spec)) is not None:
        return digest
    if type(key) is not tuple:
        return _search(spec)
    if key[0] not in _by_layer:
        _by_layer[key[0]] = _search(spec)
        keep_newest(_by_layer, _MOST_LAYERS)
    return _by_layer[key[0]]


def files_by_function(spec: Any) -> dict[str, str]:
    """Map the name of each function that was pickled by value to its file, which its code object has lost."""
    functions, files = list(_functions(spec)), dict[str, str]()
    for function in islice(functions, _MOST_PARTS):
        if function.__code__.co_filename == BY_VALUE and type(file := function.__globals__.get("__file__")) is str:
            codes = [function.__code__]
            for code in codes:
                codes += [constant for constant in code.co_consts if type(constant) is CodeType]
                files.setdefault(code.co_name, file)
            reachable = list(function.__globals__.values())
            with suppress(ValueError):  # a cell is empty
                reachable += [cell.cell_contents for cell in function.__closure__ or ()]
            functions += [value for value in reachable if type(value) is FunctionType and value not in functions]
    return files


def keys_by_id(spec: Any) -> dict[int, Any]:
    """Map the ``id`` of the task, and of each nested task, to its key or else to the enclosing task's key."""
    parts, keys = [(spec, None)], {}
    for part, outer in islice(parts, 10 * _MOST_PARTS):
        if issubclass(type(part), Task):
            keys[id(part)] = key = outer if part.key is None else part.key
            inner = part.args[0].values() if part.func is _execute_subgraph else part.args[:_MOST_ARGUMENTS]
            parts += [(child, key) for child in inner]
    return {at: key for at, key in keys.items() if key is not None}


def _user_function(function: object) -> FunctionType | None:
    # By type, since reading an attribute of any other object may run the user's code.
    if type(function) is MethodType:
        function = function.__func__
    if type(function) is not FunctionType:
        return None
    if type(wrapped := vars(function).get("__wrapped__")) is FunctionType:
        function = wrapped
    return None if str(function.__module__).partition(".")[0] in ("dask", "distributed") else function


def _search(spec: Any) -> int | None:
    digests = frozenset([hash(function.__code__) for function in _functions(spec)])
    return hash(digests) if digests else None


def _functions(spec: Any) -> Iterator[FunctionType]:
    parts = [spec]
    for part in islice(parts, _MOST_PARTS):
        kind = type(part)
        if issubclass(kind, Task) and part.func is _execute_subgraph:
            parts += islice(part.args[0].values(), _MOST_PARTS)
        elif issubclass(kind, Task | partial):
            named = part.keywords if issubclass(kind, partial) else part.kwargs
            parts += (part.func, *part.args[:_MOST_ARGUMENTS], *islice(named.values(), _MOST_ARGUMENTS))
        elif kind is DataNode:
            parts.append(part.value)
        elif callable(part) and (function := _user_function(part) or _user_function(vars(kind).get("__call__"))):
            yield function

"""Notes, in the client's process, which of the user's lines makes each layer, expression and call of ``compute``.

The notes travel beside the graph. Annotations would stop Dask from fusing layers, and so change the job's memory.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from types import CodeType, FrameType
from typing import Any

import cloudpickle
from dask._expr import Expr
from dask.highlevelgraph import HighLevelGraph
from distributed import Client

from dask_ballast.monitor.lines.frames import BY_VALUE, OWN, own_line
from dask_ballast.monitor.lines.stacks import frames_of, protect_profilers
from dask_ballast.monitor.messages import MAX_NAMES, METADATA_KEY
from dask_ballast.monitor.patches import Patches

# The methods in which the optimiser makes one expression from another, and their variables that hold the old one.
_REWRITES = {
    *("_simplify_up", "_simplify_down", "_tune_up", "_tune_down", "_lower", "_substitute", "_layer"),
    *("simplify_once", "lower_once", "rewrite"),
}
_REWRITTEN = ("self", "parent", "expr", "out")
# These wrap a layer that may exist already, as ``persist`` does.
_REBUILDS = ("__new__", "_rebuild")


class _Origins:
    def __init__(self) -> None:
        self.users = 0
        # For each scheduler that is being recorded, how many entries of ``_notes`` it has been sent.
        self.sent: dict[str, int] = {}
        # Name, place, and whether it overrules an earlier note, in one flat list that the collector need not follow.
        self._notes: list[Any] = []
        self._expressions: dict[str, tuple[str, bool]] = {}
        self._functions: dict[tuple[str, int], tuple[str, CodeType]] = {}
        self._patches = Patches()

    def start(self) -> None:
        notes, from_collections = self._notes, vars(HighLevelGraph)["from_collections"].__func__
        new: Any = Expr.__new__
        send: Any = Client._graph_to_futures

        # Not through Patches.wrap: a graph of delayed calls comes here once for each task.
        def noted_layer(cls: Any, name: Any, layer: Any, dependencies: Any = ()) -> Any:
            caller = sys._getframe(1)
            if type(name) is str and (at := own_line(caller)):
                notes.extend((name, at, caller.f_code.co_name not in _REBUILDS))
            return from_collections(cls, name, layer, dependencies)

        def noted_expression(cls: Any, *args: Any, **kwargs: Any) -> Any:
            made = new(cls, *args, **kwargs)
            # A fused expression is known by its parts.
            if _is_operation(cls) and cls.__name__ != "Fused":
                self._note(made, sys._getframe(1))
            return made

        def noted_call(client: Any, expr: Any, keys: Any, span_metadata: Any, *args: Any, **kwargs: Any) -> Any:
            with _lock:
                call = self._call(getattr(client.scheduler, "address", ""), sys._getframe(1))
            return send(client, expr, keys, {**(span_metadata or {}), **call} or span_metadata, *args, **kwargs)

        def noted_code(code: CodeType) -> Any:
            file, key = OWN[code.co_filename], (code.co_name, code.co_firstlineno)
            if file and self._functions.get(key) != (file, code):
                self._functions[key] = (file, code)
                for line in {line for _, _, line in code.co_lines() if line}:
                    notes.extend((f"{BY_VALUE}{code.co_name}:{line}", f"{file}:{line}", True))
            return reduce_code(code)

        # The reducer's result is unchanged, so pickles and tokens stay the same.
        reducers = cloudpickle.Pickler._dispatch_table
        reduce_code = reducers[CodeType]
        self._patches.item(reducers, CodeType, noted_code)  # type: ignore[arg-type]
        self._patches.attribute(HighLevelGraph, "from_collections", classmethod(noted_layer))
        self._patches.attribute(Expr, "__new__", staticmethod(noted_expression))
        self._patches.attribute(Client, "_graph_to_futures", noted_call)
        protect_profilers(self._patches)

    def stop(self) -> None:
        self._patches.undo()
        self._notes.clear()
        self._expressions.clear()

    def _note(self, made: Any, frame: FrameType | None) -> None:
        known = self._expressions
        while frame and not OWN[frame.f_code.co_filename]:
            if frame.f_code.co_name in _REWRITES:
                variables = map(frame.f_locals.get, _REWRITTEN)
                if old := [expr for expr in variables if isinstance(expr, Expr) and _is_operation(type(expr))]:
                    source = next((expr for expr in old if type(expr) is type(made)), old[0])._name
                    # An expression that the user wrote keeps its line if the optimiser produces an equal one.
                    if source in known and not known.get(made._name, ("", False))[1]:
                        self._add_note(made._name, known[source][0], written=False)
                    return
            frame = frame.f_back
        if at := own_line(frame):
            self._add_note(made._name, at, written=True)

    def _add_note(self, name: str, at: str, written: bool) -> None:
        if self._expressions.get(name) != (at, written):
            self._expressions[name] = (at, written)
            self._notes.extend((name, at, True))

    def _call(self, address: str, frame: FrameType) -> dict[str, Any]:
        call = {}
        if address in self.sent:
            own = own_line(frame)
            # joblib submits from a thread of its own, while the user's thread waits for it.
            at = own or _main_threads_line()
            call[METADATA_KEY] = (at, bool(own), _Unsent(self, address))
        if len(self._notes) > 3 * MAX_NAMES:
            dropped = 3 * (len(self._notes) // 6)
            del self._notes[:dropped]
            self._expressions.clear()
            self._functions.clear()
            self.sent = {scheduler: max(0, count - dropped) for scheduler, count in self.sent.items()}
        return call

    def unsent(self, address: str) -> list[Any]:
        with _lock:
            if address not in self.sent:
                return []
            fresh = self._notes[self.sent[address] :]
            self.sent[address] += len(fresh)
            return fresh


class _Unsent:
    """The unsent notes, read only when the message is pickled.

    By then the graph's functions have been pickled too, which adds their notes.
    """

    def __init__(self, origins: _Origins, address: str) -> None:
        self._origins, self._address = origins, address

    @cached_property
    def _notes(self) -> list[Any]:
        return self._origins.unsent(self._address)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._notes)

    def __reduce__(self) -> Any:
        return list, (self._notes,)


def _main_threads_line() -> str | None:
    with frames_of([threading.main_thread().ident]) as frames:
        return own_line(frames.popitem()[1]) if frames else None


def _is_operation(cls: type) -> bool:
    """False for the expressions that only wrap a whole graph for the scheduler."""
    return cls.__module__ not in ("dask._expr", "distributed.client")


_lock = threading.RLock()
_shared: list[_Origins] = []


@contextmanager
def noting(*addresses: str) -> Iterator[None]:
    """Note lines during the block, and tell the schedulers at these addresses. Blocks may overlap."""
    with _lock:
        if not _shared:
            _shared.append(_Origins())
            _shared[0].start()
        origins = _shared[0]
        origins.users += 1
        origins.sent |= dict.fromkeys(addresses, 0)
    try:
        yield
    finally:
        with _lock:
            origins.users -= 1
            for address in addresses:
                origins.sent.pop(address, None)
            if not origins.users:
                _shared.pop().stop()

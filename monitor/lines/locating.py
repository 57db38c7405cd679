"""Finds, on the scheduler, the line that made each task, from the client's notes and the worker's samples."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from dask._task_spec import _execute_subgraph
from dask.sizeof import sizeof
from distributed import Scheduler
from distributed.scheduler import TaskState

from dask_ballast.monitor.bounded import keep_newest
from dask_ballast.monitor.lines.frames import BY_VALUE, layer_of
from dask_ballast.monitor.messages import MAX_NAMES, METADATA_KEY, Spot
from dask_ballast.monitor.patches import Patches

_TOKEN_LENGTH = 32
_MOST_HOPS = 4
_NOTABLE_RISE_BYTES = 4 * 2**20
_CARRIED_BYTES = 2**20


class Call(NamedTuple):
    number: int
    at: str | None
    # Whether that line itself made the tasks, as ``submit`` and ``map`` do.
    makes: bool
    # Whether it came from the process that records.
    is_own: bool = False


class Origin(NamedTuple):
    """Where a task comes from, and which line inside it took its memory."""

    call: int | None = None
    made_at: str | None = None
    made_guessed: bool | None = None
    rose_at: str | None = None
    rose_guessed: bool | None = None


class _Layer(NamedTuple):
    at: str | None
    guessed: bool


_NO_CALL = Call(0, None, False)


class Locator:
    def __init__(self, scheduler: Scheduler, patches: Patches, takes_notes: bool) -> None:
        """``takes_notes`` is for a client's recording. The site's recording must not read a client's notes."""
        self._scheduler, self._takes_notes = scheduler, takes_notes
        self._names: dict[str, str] = {}
        self._layers: dict[Any, _Layer] = {}
        self._calls: dict[Any, Call] = {}
        self.call = _NO_CALL
        patches.wrap(scheduler, "_create_taskstate_from_graph", self._on_graph)

    def _on_graph(self, create: Any, *, span_metadata: Any, **graph: Any) -> Any:
        noted = (span_metadata or {}).pop(METADATA_KEY, None) if self._takes_notes else None
        at, own, notes = noted or (None, False, ())
        futures = (span_metadata or {}).get("collections") == [{"type": "Future"}]
        self.call = Call(self.call.number + 1, at, own and futures, bool(noted))
        if notes := list(notes):
            keep_newest(self._names, MAX_NAMES)
            for name, place, overrules in zip(notes[::3], notes[1::3], notes[2::3], strict=True):
                if overrules or name not in self._names:
                    self._names[name] = place
        return create(span_metadata=span_metadata, **graph)

    def submitted(self, keys: Collection[Any]) -> int:
        """Attribute the keys to the current call, and return how many are new."""
        before = len(self._calls)
        self._calls.update(dict.fromkeys([key for key in keys if key not in self._calls], self.call))
        return len(self._calls) - before

    def is_own(self, key: Any) -> bool:
        return self._calls.get(key, _NO_CALL).is_own

    def forget(self, key: Any) -> None:
        self._calls.pop(key, None)

    def carried(self, keys: Collection[Any]) -> Iterator[tuple[Any, int, int]]:
        """Kinds of task whose definition holds much data: a key, its bytes, and how many there are."""
        tasks = [self._scheduler.tasks[key] for key in keys]
        counts = Counter(task.prefix for task in tasks)
        for prefix, task in {task.prefix: task for task in tasks}.items():
            if not task.who_has and self._calls.get(task.key) is self.call:
                with suppress(Exception):  # sizeof runs the user's code
                    if (count := _definition_bytes(task.run_spec)) >= _CARRIED_BYTES:
                        yield task.key, count, counts[prefix]

    def place_of(self, part: str | None) -> str | None:
        return self._names.get(part) if part else None

    def line(self, candidates: str | None) -> str | None:
        """The first of a worker's candidates that is the user's, with its true file."""
        places = (self._names.get(at) if at.startswith(BY_VALUE) else at for at in (candidates or "").splitlines())
        return next(filter(None, places), None)

    def origin(self, key: Any) -> Origin:
        call = self._calls.get(key, _NO_CALL)
        if call.makes:
            return Origin(call.number, call.at, False)
        if type(key) is not tuple:
            layer = self._layer(key)
        elif (layer := self._layers.get(key[0])) is None:  # type: ignore[assignment]
            layer = self._layers[key[0]] = self._layer(key)
            keep_newest(self._layers)
        if layer.at:
            return Origin(call.number or None, layer.at, layer.guessed)
        return Origin(call.number or None, call.at, call.at and not layer_of(key).startswith("finalize"))  # type: ignore[arg-type]

    def of_forgotten(self, key_text: str) -> Origin:
        """The origin of a task that the scheduler has forgotten. A cancelled task runs on, and may kill its worker."""
        name = key_text.split("'")[1] if key_text.startswith("('") else key_text
        layer = self._layers.get(name) or _Layer(self._names.get(name), name not in self._names)
        return Origin(None, layer.at, layer.guessed)

    def refined(self, origin: Origin, spots: Sequence[Spot], need_bytes: int | None) -> Origin:
        """Refine the origin with the task's spots, which are sorted by memory, largest first."""
        if not spots or (top := spots[0]).rise_bytes < _NOTABLE_RISE_BYTES:
            return origin
        # The line is a guess unless the spots account for at least half of the need.
        guessed = not (top.sure and 2 * sum(spot.rise_bytes for spot in spots) >= (need_bytes or 0))
        if origin.made_guessed and (at := self.place_of(top.part)):
            origin = origin._replace(made_at=at, made_guessed=guessed)
        return origin._replace(rose_at=top.at, rose_guessed=guessed) if top.at else origin

    def _layer(self, key: Any) -> _Layer:
        task, name = self._scheduler.tasks.get(key), layer_of(key)
        if places := self._places(task, name):
            return _Layer(next(iter(places.values())), guessed=len(set(places.values())) > 1)
        # A helper, such as the sending half of a shuffle, belongs to the first known layer that uses it.
        for _ in range(_MOST_HOPS):
            if not (task := task and next(iter(task.dependents), None)):
                break
            if places := self._places(task, layer_of(task.key)):
                same_token = [at for part, at in places.items() if part[-_TOKEN_LENGTH:] == name[-_TOKEN_LENGTH:]]
                return _Layer(same_token[0], False) if same_token else _Layer(next(reversed(places.values())), True)
        return _Layer(None, True)

    def _places(self, task: TaskState | None, name: str) -> dict[str, str]:
        """The lines that made the known parts of a possibly fused task, last part first."""
        if not self._names:
            return {}
        parts = _parts(task.run_spec, name) if task else [name]
        return {part: self._names[part] for part in parts if part in self._names}


def _parts(node: Any, name: str) -> list[str]:
    if getattr(node, "func", None) is not _execute_subgraph:
        return [name]
    inner, keys, parts = node.args[0], [node.args[1]], []
    for key in keys:
        parts += _parts(inner[key], layer_of(key))
        keys += [dep for dep in inner[key].dependencies if dep in inner and dep not in keys]
    return parts


def _definition_bytes(node: Any) -> int:
    """The size of a task's arguments, and of what its function captures if that is pickled by value."""
    arguments = [*getattr(node, "args", ()), *getattr(node, "kwargs", {}).values()]
    function = getattr(node, "func", None)
    if function is _execute_subgraph:
        return sum(map(_definition_bytes, node.args[0].values()))
    if code := getattr(function, "__code__", None):
        arguments += [cell.cell_contents for cell in function.__closure__ or ()]  # type: ignore[union-attr]
        module, names = sys.modules.get(function.__module__), function.__globals__  # type: ignore[union-attr]
        if getattr(module, "__dict__", None) is not names:
            arguments += [names[name] for name in code.co_names if name in names]
    return sum(sizeof(value) for value in arguments if type(value) not in (int, float))

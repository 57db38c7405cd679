"""Describes Dask's tasks to a strategy, from annotations, measured attempts and deaths."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from dask.utils import parse_bytes
from distributed import Scheduler
from distributed.scheduler import TaskState

from dask_ballast.mapping.core.learning import NEARLY_EMPTY, Knowledge, Observation
from dask_ballast.mapping.strategies.strategy import Task
from dask_ballast.monitor.messages import Attempt, Departure
from dask_ballast.store.errors import BallastError

_SIGKILL = -9  # what the kernel's OOM killer sends


class Needs:
    def __init__(self, scheduler: Scheduler, learns: bool, profile: Iterable[Observation]) -> None:
        self._scheduler = scheduler
        self._learns = learns
        self._knowledge = Knowledge(profile)
        # Tasks that were on a worker that has just died, until its nanny says which were running.
        self.suspects: set[Any] = set()
        # For a task that killed a worker: that worker's limit, and what the task is now certain to need.
        self._killers: dict[Any, tuple[int, int]] = {}

    def describe(self, state: TaskState, root: bool) -> Task:
        local: dict[str, int] = {}
        total = 0
        for dependency in state.dependencies:
            size = dependency.get_nbytes()
            total += size
            for holder in dependency.who_has or ():
                name = str(holder.name)
                local[name] = local.get(name, 0) + size
        task = Task(state.key, state.prefix.name, total, local, root=root or not local)
        task.bytes_per_second = self._scheduler.bandwidth
        if self._learns:
            self._estimate(state, task)
        return task

    def _estimate(self, state: TaskState, task: Task) -> None:
        estimate = self._knowledge.estimate(task.prefix, task.input_bytes)
        if estimate := estimate or self._knowledge.estimate_by_function(_function(state), task.input_bytes):
            task.peak_bytes, task.output_bytes = estimate
            task.seconds = seconds if (seconds := state.prefix.duration_average) >= 0 else None
        if state.annotations and (declared := state.annotations.get("memory")) is not None:
            need = _declared_bytes(declared if isinstance(declared, str | int | float) else repr(declared))
            task.peak_bytes = max(task.peak_bytes or 0, need - task.output_bytes)
            task.certain_bytes = need + task.input_bytes
        if self._killers and state.key in self._killers:
            task.killed_limit_bytes, certain = self._killers[state.key]
            task.certain_bytes = max(task.certain_bytes, certain)

    def attempted(self, state: TaskState, attempt: Attempt) -> None:
        if attempt.status == "ok":
            # Where peaks cannot be measured, the output is all that is known of the need.
            sizes = (attempt.input_bytes, attempt.need_bytes or 0, attempt.output_bytes or 0)
            self._knowledge.learn(Observation(state.prefix.name, *sizes, attempt.peak_shared), _function(state))

    def forget(self, key: Any) -> None:
        self._killers.pop(key, None)

    def leaving(self, departure: Departure) -> None:
        if departure.cause != "retired":
            self.suspects.update(departure.assigned.values())

    def left(self, departure: Departure) -> None:
        self.suspects.difference_update(departure.assigned.values())
        limit = departure.memory_limit_bytes
        of_memory = departure.cause == "memory-kill"
        if not (of_memory or departure.exit_code == _SIGKILL or departure.cause == "vanished"):
            return
        if departure.running is None:
            for key in departure.assigned.values():
                self._blame(key, limit, 0)
            return
        alone = len(departure.running) == 1
        for mark in departure.running:
            if (state := self._scheduler.tasks.get(departure.assigned.get(mark.key, mark.key))) is None:
                continue
            reached = max(limit, departure.rss_bytes or 0)
            others = max(mark.other_bytes, departure.held_bytes - mark.input_bytes)
            proven = of_memory and alone and not departure.shuffling and others < NEARLY_EMPTY * limit
            self._blame(state.key, limit, reached if proven else 0)
            if of_memory:
                need = max(0, reached - mark.rss_bytes)
                self._knowledge.learn(Observation(state.prefix.name, mark.input_bytes, need, 0, not alone))

    def _blame(self, key: Any, limit_bytes: int, certain_bytes: int) -> None:
        if key in self._scheduler.tasks:
            limit_before, certain_before = self._killers.get(key, (0, 0))
            self._killers[key] = (max(limit_before, limit_bytes), max(certain_before, certain_bytes))


@lru_cache(maxsize=256)
def _declared_bytes(declared: str | float) -> int:
    try:
        return parse_bytes(declared)
    except ValueError:
        raise BallastError(f'cannot read the annotation memory={declared!r}; write a size such as "600MB"') from None


def _function(state: TaskState) -> str | None:
    """The user's own function that the task calls, if it is plain to see."""
    function = getattr(state.run_spec, "func", None)
    code = getattr(function, "__code__", None)
    if code is None or (function.__module__ or "").partition(".")[0] in ("dask", "distributed"):
        return None
    return f"{code.co_filename}:{code.co_firstlineno}"

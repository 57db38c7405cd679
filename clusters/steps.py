"""Builds ``run.steps`` from a workload's supersteps and the task attempts that the recorder saw."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import itemgetter
from typing import Any

from dask_ballast.store.schema import TABLES, Row
from dask_ballast.workloads.workload import Step

_task_fields = itemgetter(*map(list(TABLES["tasks"]).index, ("step", "worker", "start", "stop", "transfer_seconds")))
_Ended = tuple[Step, float, float]


class StepLog:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._count = 0
        self.outlines: list[dict[str, int]] = []
        self._ended: list[_Ended] = []
        self._workers: set[str] = set()
        self._spans: defaultdict[tuple[int, str], list[tuple[float, float]]] = defaultdict(list)
        self._transfer_seconds: defaultdict[tuple[int, str], float] = defaultdict(float)

    @contextmanager
    def step(self) -> Iterator[Step]:
        step, start = Step(self._count), self._clock()
        self._count += 1
        yield step
        if step.outline:
            self.outlines.append({"step": step.number, **step.outline})
        self._ended.append((step, start, self._clock()))

    def see(self, rows: Mapping[str, Sequence[Sequence[Any]]]) -> None:
        self._workers.update(row[0] for row in rows.get("workers", ()))
        for step, worker, start, stop, transfer in map(_task_fields, rows.get("tasks", ())):
            if step is not None:
                self._spans[step, worker].append((start, stop))
                self._transfer_seconds[step, worker] += transfer

    def take_ended(self) -> list[_Ended]:
        """Steps whose tasks the scheduler has all seen, so that the next fetch completes them."""
        return [self._ended.pop(0) for _ in range(len(self._ended))]

    def rows(self, ended: Sequence[_Ended]) -> list[Row]:
        rows: list[Row] = []
        for step, start, stop in ended:
            for worker in sorted(self._workers):
                compute = min(stop - start, _covered_seconds(self._spans.pop((step.number, worker), [])))
                # Fetching that overlaps computing costs the step nothing.
                transfer = min(stop - start - compute, self._transfer_seconds.pop((step.number, worker), 0.0))
                seconds = (compute, transfer, stop - start - compute - transfer)
                rows.append((step.number, worker, start, stop, *seconds, step.items[worker], step.work[worker]))
        return rows


def _covered_seconds(spans: list[tuple[float, float]]) -> float:
    total = until = 0.0
    for start, stop in sorted(spans):
        total += max(0.0, stop - max(start, until))
        until = max(until, stop)
    return total

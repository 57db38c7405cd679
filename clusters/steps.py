"""Builds ``run.steps`` from a workload's supersteps and the task attempts that the recorder saw."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from dask_ballast.store.tables import Row, StepRow, TaskRow, WorkerRow
from dask_ballast.workloads.workload import Step

_Ended = tuple[Step, float, float]


class StepLog:
    def __init__(self, clock: Callable[[], float], origin: float = 0.0) -> None:
        """``origin`` is the run's start on the scheduler's clock, by which workers time their own steps."""
        self._clock, self._origin = clock, origin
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

    def see(self, row: Row) -> None:
        if isinstance(row, TaskRow) and row.step is not None:
            self._spans[row.step, row.worker].append((row.start, row.stop))
            self._transfer_seconds[row.step, row.worker] += row.transfer_seconds
        elif isinstance(row, WorkerRow):
            self._workers.add(row.worker)

    def take_ended(self) -> list[_Ended]:
        """Remove and return the ended steps. The scheduler has seen their tasks, so the next fetch has all rows."""
        return [self._ended.pop(0) for _ in range(len(self._ended))]

    def rows(self, ended: Sequence[_Ended]) -> Iterator[StepRow]:
        for step, start, stop in ended:
            if step.timed:
                yield from self._timed_rows(step)
                continue
            for worker in sorted(self._workers):
                compute = min(stop - start, _covered_seconds(self._spans.pop((step.number, worker), [])))
                # Fetching that overlaps computing costs the step nothing.
                transfer = min(stop - start - compute, self._transfer_seconds.pop((step.number, worker), 0.0))
                wait, items, work = stop - start - compute - transfer, step.items[worker], step.work[worker]
                yield StepRow(step.number, worker, start, stop, compute, transfer, wait, items, work)

    def _timed_rows(self, step: Step) -> Iterator[StepRow]:
        idle = (min(times[0] for times in step.timed.values()), max(times[1] for times in step.timed.values()), 0, 0)
        for worker in sorted(self._workers):
            start, stop, compute, transfer = step.timed.get(worker, idle)
            start, stop = start - self._origin, stop - self._origin
            compute = min(stop - start, compute)
            transfer = min(stop - start - compute, transfer)
            wait, items, work = stop - start - compute - transfer, step.items[worker], step.work[worker]
            yield StepRow(step.number, worker, start, stop, compute, transfer, wait, items, work)


def _covered_seconds(spans: list[tuple[float, float]]) -> float:
    total = until = 0.0
    for start, stop in sorted(spans):
        total += max(0.0, stop - max(start, until))
        until = max(until, stop)
    return total

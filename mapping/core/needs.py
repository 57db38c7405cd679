"""What a task needs, from its declaration, the attempts of its kind, and the workers that were too small for it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from dask_ballast.mapping.core.events import Culprit, Ready, Shortage, Verdict
from dask_ballast.mapping.core.learning import Knowledge, Observation
from dask_ballast.mapping.strategies.strategy import Worker
from dask_ballast.store.units import size

# Less than this share of a worker's limit, held for others or leaked, is not why a task did not fit.
NEARLY_EMPTY = 0.1
# How often a task is given another chance of one sort, where no larger worker is left.
_CHANCES = 3


@dataclass(slots=True)
class Lesson:
    """What has been learned of one task, beyond its kind."""

    too_small_bytes: int = 0
    # With its inputs: the least that it asked for, and what a death proved.
    need_bytes: int = 0
    certain_bytes: int = 0
    refused_by: set[str] = field(default_factory=set)
    renewals: int = 0
    delays: int = 0
    crashed: bool = False
    failure: str | None = None


class Needs(Knowledge):
    def __init__(self, profile: Iterable[Observation]) -> None:
        super().__init__(profile)
        self.lessons: defaultdict[Hashable, Lesson] = defaultdict(Lesson)

    def fill_in(self, item: Hashable, task: Ready) -> None:
        estimate = self.estimate(task.prefix, task.input_bytes)
        if estimate := estimate or self.estimate_by_function(task.function, task.input_bytes):
            task.peak_bytes, task.output_bytes = estimate
        if task.declared_bytes is not None:
            task.peak_bytes = max(task.peak_bytes or 0, task.declared_bytes - task.output_bytes)
            task.certain_bytes = task.declared_bytes + task.input_bytes
        if self.lessons and (lesson := self.lessons.get(item)):
            task.killed_limit_bytes, task.crashed = lesson.too_small_bytes, lesson.crashed
            task.certain_bytes = max(task.certain_bytes, lesson.certain_bytes)
            if lesson.need_bytes:
                task.peak_bytes = max(task.peak_bytes or 0, lesson.need_bytes - task.input_bytes - task.output_bytes)
                task.pin = None

    def died(self, limit_bytes: int, reached_bytes: int, culprits: Sequence[Culprit]) -> None:
        alone = len(culprits) == 1
        for item, prefix, input_bytes, taken_bytes, other_bytes in culprits:
            lesson = self.lessons[item]
            lesson.too_small_bytes = max(lesson.too_small_bytes, limit_bytes)
            if taken_bytes is not None:
                self.learn(Observation(prefix, input_bytes, taken_bytes, 0, not alone))
                if alone and other_bytes < NEARLY_EMPTY * limit_bytes:
                    lesson.certain_bytes = max(lesson.certain_bytes, reached_bytes)

    def refused(
        self, item: Hashable, task: Ready, worker: Worker, short: Shortage, others: Sequence[Worker], busy: bool
    ) -> Verdict:
        """``others`` are the workers that it may use or wait for, and ``busy`` says that other tasks can go on."""
        lesson, limit = self.lessons[item], worker.memory_limit_bytes
        lesson.need_bytes = max(lesson.need_bytes, short.need_bytes)
        # What it asked for may be far more than it would touch, so its kind is only known to need more than there was.
        need = max(0, min(short.need_bytes, short.free_bytes + int(NEARLY_EMPTY * limit)) - short.input_bytes)
        self.learn(Observation(task.prefix, task.input_bytes, need, 0, False))
        self.fill_in(item, task)
        worth_it = max(short.need_bytes - short.free_bytes, NEARLY_EMPTY * limit)
        if short.kept_bytes >= worth_it and busy and lesson.delays < _CHANCES:
            lesson.delays += 1
            return Verdict.MOVE
        others = [other for other in others if other is not worker and other.name not in lesson.refused_by]
        if any(other.memory_limit_bytes > limit for other in others):
            lesson.too_small_bytes = max(lesson.too_small_bytes, limit)
        elif short.renewable and short.leaked_bytes >= worth_it and lesson.renewals < _CHANCES:
            lesson.renewals += 1
            return Verdict.RENEW
        elif len(lesson.refused_by) >= _CHANCES or not any(_has_more_room(task, other, short) for other in others):
            lesson.failure = _failure(task, limit, short) if short.final else None
            return Verdict.FAIL if short.final else Verdict.TRY
        lesson.refused_by.add(worker.name)
        return Verdict.MOVE


def _has_more_room(task: Ready, worker: Worker, short: Shortage) -> bool:
    """Clearly more, since workers that are alike differ a little by what they have imported."""
    if short.need_bytes <= task.input_bytes <= task.local_bytes.get(worker.name, 0):
        return True  # only fetching its inputs failed, and that worker has them
    load = worker.load(task)
    need = max(short.need_bytes, short.free_bytes + int(NEARLY_EMPTY * worker.memory_limit_bytes)) - task.input_bytes
    return load._replace(need_bytes=need).fits_alone(worker.memory_limit_bytes, worker.thresholds)


def _failure(task: Ready, limit_bytes: int, short: Shortage) -> str:
    need = f"at least {size(short.need_bytes)}"
    if size(short.need_bytes) == size(short.free_bytes):
        need = f"more than {size(short.free_bytes)}"
    inputs = f", {size(short.input_bytes)} of it for its inputs" if short.input_bytes >= 2**20 else ""
    remedy = "split the task or add a larger worker"
    if short.kept_bytes > NEARLY_EMPTY * limit_bytes:
        remedy = f"it holds {size(short.kept_bytes)} of results that it cannot spill, so let it spill, or add memory"
    elif short.leaked_bytes > NEARLY_EMPTY * limit_bytes:
        remedy = f"{size(short.leaked_bytes)} there belongs to no result, so find what keeps it, or add memory"
    return (
        f"task {task.key} needs {need}{inputs}{f' (at {short.place})' if short.place else ''}, and the largest worker "
        f"that it may use had {size(short.free_bytes)} for it, of a limit of {size(limit_bytes)}; {remedy}"
    )

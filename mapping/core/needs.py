"""What a task needs, from its declaration, the attempts of its kind, and the workers that were too small for it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from dask_ballast.mapping.core.events import Culprit, ReadyTask
from dask_ballast.mapping.core.learning import Knowledge, Observation
from dask_ballast.store.units import size

# Memory that is leaked or held for other tasks is not why a task did not fit, if under this share of the limit.
NEARLY_EMPTY = 0.1


@dataclass(slots=True)
class DeathHistory:
    """What the worker deaths that one task was involved in show about that task."""

    too_small_bytes: int = 0
    # The memory that a death proved the task to need, including its inputs, and the line that allocated it.
    certain_bytes: int = 0
    place: str | None = None
    deaths_alone: int = 0


class Needs(Knowledge):
    def __init__(self, profile: Iterable[Observation]) -> None:
        super().__init__(profile)
        self.lessons: defaultdict[Hashable, DeathHistory] = defaultdict(DeathHistory)

    def fill_in(self, item: Hashable, task: ReadyTask) -> None:
        estimate = self.estimate(task.prefix, task.input_bytes, task.code)
        if estimate := estimate or self.estimate_by_function(task.function, task.input_bytes):
            task.peak_bytes, task.output_bytes = estimate
        if task.declared_bytes is not None:
            task.peak_bytes = max(task.peak_bytes or 0, task.declared_bytes - task.output_bytes)
            task.certain_bytes = task.declared_bytes + task.input_bytes
        if self.lessons and (history := self.lessons.get(item)):
            task.killed_limit_bytes = history.too_small_bytes
            task.certain_bytes = max(task.certain_bytes, history.certain_bytes)

    def died(self, limit_bytes: int, reached_bytes: int, culprits: Sequence[Culprit]) -> None:
        alone = len(culprits) == 1
        for item, prefix, input_bytes, taken_bytes, other_bytes, place, code in culprits:
            history = self.lessons[item]
            history.too_small_bytes = max(history.too_small_bytes, limit_bytes)
            if taken_bytes is not None:
                self.learn(Observation(prefix, input_bytes, taken_bytes, 0, not alone, code=code))
                history.deaths_alone += alone
                # A second death is conclusive too: by then the need was known, and the worker had made room for it.
                conclusive = other_bytes < NEARLY_EMPTY * limit_bytes or taken_bytes >= limit_bytes
                if alone and (conclusive or history.deaths_alone > 1):
                    history.certain_bytes = max(history.certain_bytes, reached_bytes, input_bytes + taken_bytes)
                    history.place = place or history.place

    def why_too_large(self, item: Hashable, task: ReadyTask, overflow_bytes: int) -> str:
        """``overflow_bytes`` is how much the largest worker may overflow."""
        place = history.place if (history := self.lessons.get(item)) else None
        return (
            f"task {task.key} needs at least {size(task.certain_bytes)}{f' (at {place})' if place else ''}, and the "
            f"largest worker that it may use has a limit of {size(task.largest_limit_bytes)}"
            + (f" and may overflow up to {size(overflow_bytes)} to disk" if overflow_bytes else "")
        )

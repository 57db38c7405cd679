"""What a task needs, from its declaration, the attempts of its kind, and the deaths that it caused."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

from dask_ballast.mapping.core.events import Culprit, Ready
from dask_ballast.mapping.core.learning import Knowledge, Observation

# A worker that held less than this share of its limit for others died of the one task that it ran.
_NEARLY_EMPTY = 0.1


class Needs(Knowledge):
    def __init__(self, profile: Iterable[Observation]) -> None:
        super().__init__(profile)
        # For a task that killed a worker: that worker's limit, and what the task is now certain to need.
        self.killers: dict[Hashable, tuple[int, int]] = {}

    def fill_in(self, item: Hashable, task: Ready) -> None:
        estimate = self.estimate(task.prefix, task.input_bytes)
        if estimate := estimate or self.estimate_by_function(task.function, task.input_bytes):
            task.peak_bytes, task.output_bytes = estimate
        if task.declared_bytes is not None:
            task.peak_bytes = max(task.peak_bytes or 0, task.declared_bytes - task.output_bytes)
            task.certain_bytes = task.declared_bytes + task.input_bytes
        if self.killers and item in self.killers:
            task.killed_limit_bytes, certain = self.killers[item]
            task.certain_bytes = max(task.certain_bytes, certain)

    def died(self, limit_bytes: int, reached_bytes: int, culprits: Sequence[Culprit]) -> None:
        alone = len(culprits) == 1
        for item, prefix, input_bytes, taken_bytes, other_bytes in culprits:
            proven = taken_bytes is not None and alone and other_bytes < _NEARLY_EMPTY * limit_bytes
            limit_before, certain_before = self.killers.get(item, (0, 0))
            self.killers[item] = (max(limit_before, limit_bytes), max(certain_before, reached_bytes * proven))
            if taken_bytes is not None:
                self.learn(Observation(prefix, input_bytes, taken_bytes, 0, not alone))

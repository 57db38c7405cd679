"""Scales an adaptive cluster by memory: more workers when tasks wait for it, a larger one when a task fits none."""

from __future__ import annotations

import math

import dask.config
from dask.utils import parse_timedelta
from distributed import Scheduler

from dask_ballast.mapping.scheduler.adapter import SchedulerAdapter
from dask_ballast.mapping.scheduler.workers import held_tasks
from dask_ballast.mapping.strategies.strategy import Reason
from dask_ballast.monitor.messages import DEMAND_KEY


class Scaling:
    def __init__(self, scheduler: Scheduler, adapter: SchedulerAdapter) -> None:
        self._scheduler, self._adapter = scheduler, adapter
        self._dask_target = scheduler.adaptive_target

    def target(self, target_duration: float | None = None) -> int:
        """Dask's adaptive target, raised for tasks that wait for memory.

        Dask counts only threads, and takes those that are idle for lack of memory as spare capacity.
        """
        scheduler, adapter = self._scheduler, self._adapter
        states, target = scheduler.workers.values(), self._dask_target(target_duration)
        # How many tasks wait, and the seconds of each.
        waits = [(held, state.occupancy / len(state.processing)) for state in states if (held := held_tasks(state))]
        for task, count, reason in adapter.core.waiting.summary():
            if reason == Reason.ROOM:
                waits.append((count, adapter.hooks.expected_seconds(task)))
        seconds = parse_timedelta(target_duration or dask.config.get("distributed.adaptive.target-duration"))
        extra_tasks = min(
            sum(count for count, _ in waits), sum(count * task_seconds for count, task_seconds in waits) // seconds
        )
        if not extra_tasks or not states:
            return target
        at_once = sum(max(1, len(state.executing) - held_tasks(state)) for state in states) / len(states)
        return max(target, len(states) + math.ceil(extra_tasks / at_once))

    def publish_demand(self) -> None:
        """Publish the memory limit that the waiting tasks need.

        It goes in the scheduler's metadata, which the cluster can read even when no placement is registered.
        """
        core = self._adapter.core
        if self._adapter.offered_limit_bytes:
            wanted = [task for task, _, reason in core.waiting.summary() if reason == Reason.LARGER]
            self._scheduler.set_metadata([DEMAND_KEY], max(map(core.wanted_limit_bytes, wanted), default=0))

    def close(self) -> None:
        self._scheduler.task_metadata.pop(DEMAND_KEY, None)

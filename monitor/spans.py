"""The one Dask span of all built-in tasks.

Dask would open a new span whenever the cluster falls idle, which is after every superstep, and it keeps each
span's task groups and metrics for good. A cluster that runs experiments every night would only grow.
"""

from __future__ import annotations

from distributed import Scheduler

_NAME = "ballast"
# As ``distributed.span`` annotates, but with an id that never changes.
SPAN = {"name": (_NAME,), "ids": (_NAME,)}


def drop_forgotten_groups(scheduler: Scheduler) -> None:
    spans = scheduler.extensions.get("spans")
    if span := spans and spans.spans.get(_NAME):
        # Dask cannot tell when a span without groups ended.
        last = max(span.groups, key=lambda group: group.stop)
        span.groups = {group for group in span.groups if group is last or group.name in scheduler.task_groups}

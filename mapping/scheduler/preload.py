"""``dask scheduler --preload dask_ballast.preload``: placement for the scheduler's whole life."""

from __future__ import annotations

import dask.config
from distributed import Scheduler

from dask_ballast.mapping.scheduler.plugin import Placement
from dask_ballast.store.schema import DEFAULT_STORE


async def dask_setup(scheduler: Scheduler) -> None:
    placement = Placement(
        dask.config.get("ballast.strategy", "adaptive"),
        profile=dask.config.get("ballast.profile", None),
        store=dask.config.get("ballast.store", DEFAULT_STORE),
    )
    await scheduler.register_scheduler_plugin(placement, name=placement.name, idempotent=False)

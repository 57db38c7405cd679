"""The scheduler preload behind ``dask_ballast.preload``: sets up placement, metrics, a dashboard page and recording."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Any

import dask.config
from dask.utils import parse_timedelta
from distributed import Scheduler

from dask_ballast.clusters.preload_recording import PreloadRecording
from dask_ballast.mapping.scheduler.observer import Observer
from dask_ballast.mapping.scheduler.plugin import Placement
from dask_ballast.monitor.recording.watch import Watch


async def dask_setup(scheduler: Scheduler) -> None:
    setting = {name: dask.config.get(f"ballast.{name}") for name in ("strategy", "profile", "store", "record", "name")}
    store = Path(setting["store"]).expanduser()
    placement = Placement(setting["strategy"], profile=setting["profile"], store=store)
    await scheduler.register_scheduler_plugin(placement, name=placement.name, idempotent=False)
    await Observer(scheduler).open()
    if setting["record"]:
        PreloadRecording(
            scheduler, store, setting["name"], parse_timedelta(dask.config.get("ballast.run-length"))
        ).open()


async def dask_teardown(scheduler: Scheduler) -> None:
    for name in (PreloadRecording.name, Observer.name):
        plugin: Any = scheduler.plugins.get(name)
        if plugin:
            await plugin.remove()
    if Placement.name in scheduler.plugins:
        scheduler.remove_plugin(Placement.name)
    if isinstance(watch := scheduler.plugins.get(Watch.name), Watch):
        await watch.settle()


def _page(scheduler: Scheduler, extra: object, document: Any) -> None:
    from dask_ballast.dashboards.in_dask import ClusterPage

    observer: Any = scheduler.plugins.get(Observer.name)
    ClusterPage(document, (observer or Observer(scheduler)).status)


# Dask has no hook for a page, and lists its pages before any preload is set up.
with suppress(ImportError):  # Bokeh is optional on a scheduler
    from distributed.dashboard.scheduler import applications

    applications["/individual-ballast"] = _page

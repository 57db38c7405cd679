"""Adds workers of several sizes to a cluster, and scales it adaptively by the memory that tasks need."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from dask.utils import parse_bytes
from distributed import Adaptive
from distributed.deploy.utils import nprocesses_nthreads

from dask_ballast.monitor.messages import DEMAND_KEY, OFFER_KEY
from dask_ballast.store.errors import BallastError

Spec = dict[str, Any]
# An offer tells the scheduler the largest worker that can be started. It expires after this many intervals plus this
# many seconds, so that tasks do not wait for a scaler that has exited.
_OFFER_INTERVALS, _OFFER_SECONDS = 5, 30


def kind_of(cluster: Any, options: Mapping[str, Any]) -> Spec:
    """The cluster's default spec of a worker or batch job, with ``options`` overridden."""
    if not (usual := getattr(cluster, "new_spec", None)):
        raise BallastError(f"{type(cluster).__name__} cannot start other kinds of worker; use a job queue's class")
    kind = {**usual, "options": {**usual.get("options", {}), **options}}
    if "processes" in options and "cores" in kind["options"]:  # the names of a batch job's workers
        kind.pop("group", None)
        kind |= {"group": [f"-{at}" for at in range(options["processes"])]} if options["processes"] > 1 else {}
    return kind


def add_worker(cluster: Any, kind: Spec) -> None:
    """Add a worker to the cluster's spec. The cluster starts it when it is next scaled or awaited."""
    (name,) = cluster.new_worker_spec()
    cluster.worker_spec[name] = kind


def limit_bytes(kind: Spec) -> int:
    """The memory limit of each worker of this spec. A batch job's memory is divided among its processes."""
    options = kind.get("options", {})
    try:
        if "memory_limit" in options:
            return parse_bytes(options["memory_limit"])
        processes: int = options.get("processes") or nprocesses_nthreads(options.get("cores", 1))[0]
        return parse_bytes(options["memory"]) // processes
    except (KeyError, ValueError, AttributeError):
        raise BallastError('each kind of worker needs a size as its memory or memory_limit, such as "32GB"') from None


class ByMemory(Adaptive):
    """Dask's adaptive scaling, which also starts a larger worker when a task fits no other.

    Use it as ``cluster.adapt(Adaptive=ByMemory, kinds=[{"memory": "64GB"}], maximum=20)``.

    Parameters
    ----------
    cluster
        The cluster to scale, which ``adapt`` passes.
    kinds
        The larger workers, each as the options in which it differs from the cluster's usual worker or job. The
        smallest that will do is started.
    **options
        Those of ``distributed.Adaptive``, such as ``minimum`` and ``maximum``.
    """

    def __init__(self, cluster: Any, *, kinds: Sequence[Mapping[str, Any]] = (), **options: Any) -> None:
        specs = [kind_of(cluster, overrides) for overrides in ({}, *kinds)] + list(cluster.worker_spec.values())
        self._kinds = dict(sorted({limit_bytes(kind): kind for kind in reversed(specs)}.items()))
        self._serials = itertools.count()
        super().__init__(cluster, **options)
        self.loop.add_callback(self._offer)

    async def target(self) -> int:
        await self._offer()
        demand = await self.scheduler.get_metadata(keys=[DEMAND_KEY], default=0)
        cluster: Any = self.cluster
        if demand:
            limit = next((size for size in self._kinds if size >= demand), max(self._kinds))
            if not any(limit_bytes(kind) >= limit for kind in cluster.worker_spec.values()):
                await self._start_one(self._kinds[limit])
        target: int = await super().target()  # type: ignore[no-untyped-call]
        # Otherwise Dask would cancel the larger worker while it waits in the job queue.
        return max(target, len(self.plan)) if demand else target

    async def _start_one(self, kind: Spec) -> None:
        cluster: Any = self.cluster
        if cluster.worker_spec and len(self.plan) + len(kind.get("group", [""])) > self.maximum:
            name, smallest = min(cluster.worker_spec.items(), key=lambda item: limit_bytes(item[1]))
            leaving = [f"{name}{suffix}" for suffix in smallest["group"]] if "group" in smallest else [name]
        else:
            leaving = []
        # Start the new worker first: the one that leaves may hold results that no other worker has room for.
        add_worker(cluster, kind)
        await cluster
        await self.scale_down(leaving)

    async def _offer(self) -> None:
        limit = max(self._kinds) if self.state in ("starting", "running") else 0
        offer = (limit, next(self._serials), _OFFER_INTERVALS * (self.interval or 0) + _OFFER_SECONDS)
        with suppress(OSError, RuntimeError):  # the cluster has closed
            await self.scheduler.set_metadata(keys=[OFFER_KEY], value=offer)

    def stop(self, reason: str = "unknown") -> None:
        running = getattr(self, "state", None) == "running"
        if hasattr(self, "state"):  # missing if __init__ raised on invalid kinds
            super().stop(reason)
        if running and self.cluster.status.name == "running" and reason != "adaptive-deleted":
            self.loop.add_callback(self._offer)

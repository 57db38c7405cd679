"""The scheduler plugin that applies a strategy."""

from __future__ import annotations

import asyncio
import copy
from importlib.metadata import version
from pathlib import Path
from typing import Any

import dask.config
from distributed import Scheduler, SchedulerPlugin
from tornado.ioloop import PeriodicCallback

from dask_ballast.mapping.guard.plugin import Guard
from dask_ballast.mapping.scheduler.adapter import SchedulerAdapter
from dask_ballast.mapping.scheduler.guards import Guards
from dask_ballast.mapping.scheduler.profiles import load_profile
from dask_ballast.mapping.scheduler.scaling import Scaling
from dask_ballast.mapping.strategies.registry import resolve
from dask_ballast.mapping.strategies.strategy import Strategy
from dask_ballast.monitor.messages import OVERFLOW_TOPIC, PLACEMENT_PLUGIN
from dask_ballast.monitor.patches import Patches
from dask_ballast.monitor.recording.submissions import declared_bytes
from dask_ballast.monitor.recording.watch import Listener, Watch
from dask_ballast.monitor.spans import drop_forgotten_groups
from dask_ballast.monitor.versions import DISTRIBUTION, require_on_cluster
from dask_ballast.store.errors import BallastError
from dask_ballast.store.schema import DEFAULT_STORE

_TICK_SECONDS = 0.1


class Placement(SchedulerPlugin):
    """The scheduler plugin that places every task of a cluster, without recording.

    Parameters
    ----------
    strategy
        A name, or an instance of a ``Strategy``.
    profile
        A run in ``store``, by its id or as ``"latest"``, whose measurements are known from the start.
    store
        The folder that holds that run.

    Examples
    --------
    >>> _ = client.register_plugin(ballast.Placement("adaptive"))
    >>> client.submit(sum, range(5)).result()
    10
    >>> _ = client.unregister_scheduler_plugin("ballast-placement")
    """

    name = PLACEMENT_PLUGIN
    idempotent = False

    def __init__(
        self,
        strategy: str | Strategy = "adaptive",
        *,
        profile: str | None = None,
        store: str | Path = DEFAULT_STORE,
    ) -> None:
        self.strategy = resolve(strategy)
        self._profile = load_profile(Path(store).expanduser(), profile) if profile else []
        self._overflow_limit_bytes = _overflow_limit_bytes()
        self._version = version(DISTRIBUTION)
        self._session: _Session | None = None
        # Set by the runner on a cluster that others use too: the one client whose tasks are placed.
        self._only_for: str | None = None

    @property
    def _adapter(self) -> SchedulerAdapter | None:
        return self._session.adapter if self._session else None

    async def start(self, scheduler: Scheduler) -> None:
        await require_on_cluster(scheduler, self._version)
        session = _Session(scheduler, self)
        if self.strategy.learns:
            session.watch = await Watch.join(scheduler, session.placeholder)
        if self._session:  # a scheduler starts the plugins of its preloads once more
            self._session.close()
        for name, plugin in list(scheduler.plugins.items()):
            if isinstance(plugin, Placement) and plugin is not self:
                scheduler.remove_plugin(name)
        # A copy, so that a plugin that is registered again starts afresh.
        session.open(SchedulerAdapter(scheduler, copy.deepcopy(self.strategy), self._profile, self._only_for))
        self._session = session
        unlimited = [state for state in scheduler.workers.values() if not state.memory_limit]
        await asyncio.gather(*map(session.adapter.ask_host_memory, unlimited))
        if session.watch:
            await session.watch.settle()

    async def before_close(self) -> None:
        if self._session:
            self._session.timer.stop()

    def transition(self, key: Any, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        if session := self._session:
            state = session.scheduler.tasks[key]
            session.adapter.moved(state, start, finish)
            if finish == "memory":
                session.adapter.balancer.finished(state, kwargs.get("startstops", ()))

    def update_graph(self, scheduler: Scheduler, *, client: str, tasks: list[Any], **kwargs: Any) -> None:
        if self._session:
            self._session.guards.follow_renewals(tasks)
            self._session.adapter.submitted(client, tasks)

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        if self._session:
            self._session.adapter.changed()
            self._session.guards.follow_renewals(scheduler.tasks)
            if not (state := scheduler.workers[worker]).memory_limit:
                scheduler.loop.add_callback(self._session.adapter.ask_host_memory, state)

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        if self._session:
            self._session.adapter.warnings.forget(client)

    def log_event(self, topic: str, msg: Any) -> None:
        if self._session and topic == OVERFLOW_TOPIC and (state := self._session.scheduler.workers.get(msg["worker"])):
            self._session.adapter.warnings.overflowed(state, *msg["body"])
        action = msg.get("action") if isinstance(msg, dict) else None
        if self._session and action in ("worker-status-change", "remove-worker"):
            adapter = self._session.adapter
            removed = [
                state for state in adapter.states.values() if state.address == topic and action == "remove-worker"
            ]
            if removed and not msg["expected"]:
                adapter.restarts(removed[0])
            adapter.changed()

    def report(self) -> dict[str, Any]:
        """The data that the recorder stores for this placement."""
        waits = self._session.adapter.core.waits if self._session else {}
        return {"waits": [(prefix, str(reason), seconds) for (prefix, reason), seconds in waits.items()]}


def _overflow_limit_bytes() -> int | None:
    """None for the default, which depends on each worker's limit."""
    if (value := dask.config.get("ballast.overflow-limit")) in ("auto", None):
        return None
    count = 0 if value in (0, "0") else declared_bytes(str(value))
    if count is None:
        raise BallastError(f'ballast.overflow-limit: is {value!r}; give a size such as "20GB", "auto", or 0 for none')
    return count


class _Session:
    """A placement from its registration to its removal."""

    def __init__(self, scheduler: Scheduler, plugin: Placement) -> None:
        self.scheduler = scheduler
        self.watch: Watch | None = None
        # A listener that makes ``Watch`` install the probes before the adapter exists.
        self.placeholder = Listener()
        self._plugin = plugin
        self._patches = Patches()

    def open(self, adapter: SchedulerAdapter) -> None:
        scheduler = self.scheduler
        self.adapter, self.guards = adapter, Guards(scheduler, adapter)
        if self.watch:
            self.watch.hand_over(self.placeholder, adapter)

        def remove(remove_plugin: Any, name: str | None = None) -> None:
            # Dask has no hook for the removal of a scheduler plugin.
            remove_plugin(name)
            if self._plugin not in scheduler.plugins.values():
                self.close()

        self._patches.wrap(scheduler, "remove_plugin", remove)
        self._patches.handler(scheduler.handlers, "ballast_table", adapter.table)
        if adapter.core.strategy.guards:
            adapter.worker_plugin = Guard(self._plugin._overflow_limit_bytes)
            self._patches.handler(scheduler.handlers, "ballast_guard", self.guards.answer)
        self._scaling = Scaling(scheduler, adapter)
        self._patches.handler(scheduler.handlers, "adaptive_target", self._scaling.target)
        # dask-gateway and the HTTP API, which dask-kubernetes uses, call the method itself.
        self._patches.attribute(scheduler, "adaptive_target", self._scaling.target)
        self.timer = PeriodicCallback(self._tick, _TICK_SECONDS * 1000)
        self.timer.start()

    def _tick(self) -> None:
        self.adapter.tick(_TICK_SECONDS)
        self._scaling.publish_demand()

    def close(self) -> None:
        self._plugin._session = None
        self.timer.stop()
        self._patches.undo()
        self._scaling.close()
        self.adapter.balancer.close()
        self.adapter.hooks.close("ballast-removed")
        drop_forgotten_groups(self.scheduler)
        if self.watch:
            self.watch.leave(self.adapter)
            self._settling = asyncio.create_task(self.watch.settle())

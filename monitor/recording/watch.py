"""Installs the task and nanny probes, and passes their reports to listeners such as the recorder and placement."""

from __future__ import annotations

import asyncio
import heapq
import logging
import time
from typing import Any

from distributed import NannyPlugin, Scheduler, SchedulerPlugin, WorkerPlugin
from distributed.scheduler import WorkerState

from dask_ballast.monitor.deaths.marks import marked_key
from dask_ballast.monitor.deaths.nanny_probe import NannyProbe
from dask_ballast.monitor.messages import (
    ATTEMPT_TOPIC,
    EXIT_TOPIC,
    METADATA_KEY,
    SCHEDULER_PEER,
    Attempt,
    Departure,
    Mark,
    Spot,
)
from dask_ballast.monitor.network.wire import HANDSHAKE_KEY
from dask_ballast.monitor.patches import Patches
from dask_ballast.monitor.recording.owners import Owners
from dask_ballast.monitor.tasks.task_probe import TaskProbe
from dask_ballast.monitor.versions import portable
from dask_ballast.store.enums import Cause
from dask_ballast.store.errors import BallastError

logger = logging.getLogger(__name__)

# How long a nanny has to say why its worker left, and a busy worker to answer a request.
VERDICT_SECONDS = 3.0
ANSWER_SECONDS = 10.0
_TERMINATION_SIGNALS = (1, 2, 15)  # SIGHUP, SIGINT and SIGTERM
# The reasons that a worker gives when its cluster scales down. After a signal or a fault it gives others.
_CLOSED_BY_A_CALL = ("nanny-close", "worker-close")


def _is_retiring(event: dict[str, Any]) -> bool:
    if event.get("action") == "closing-worker":
        return event.get("reason") in _CLOSED_BY_A_CALL
    return event.get("action") == "worker-status-change" and event["status"] == "closing_gracefully"


class Listener:
    # An extra worker plugin, installed for as long as this listener is registered.
    worker_plugin: WorkerPlugin | None = None

    def attempted(self, worker: WorkerState, key: Any, attempt: Attempt) -> None:
        """A task attempt has ended on a worker, successfully or not."""

    def leaving(self, departure: Departure) -> None:
        """The worker is gone, and its tasks are about to be rescheduled. The cause may not be known yet."""

    def left(self, departure: Departure) -> None:
        """The departure's record is final: the nanny has reported, or no report is expected."""


async def install(scheduler: Scheduler, probe: Any) -> None:
    """Set a probe up on every worker or nanny, present and future."""
    nanny = isinstance(probe, NannyPlugin)
    register = scheduler.register_nanny_plugin if nanny else scheduler.register_worker_plugin
    try:
        answers: dict[str, Any] = await register(None, portable(probe), probe.name, idempotent=False)
    except OSError as error:
        logger.warning("A worker left while %s was being set up: %s", probe.name, error)
        return
    for address, answer in answers.items():
        if answer["status"] == "error":
            raise BallastError(f"{address}: cannot set up {probe.name}: {answer['exception_text']}")


async def uninstall(scheduler: Scheduler, probe: type[WorkerPlugin | NannyPlugin], name: str) -> None:
    nanny = issubclass(probe, NannyPlugin)
    if name not in (scheduler.nanny_plugins if nanny else scheduler.worker_plugins):
        return
    unregister = scheduler.unregister_nanny_plugin if nanny else scheduler.unregister_worker_plugin
    try:
        await asyncio.wait_for(unregister(None, name), ANSWER_SECONDS)
    except OSError as error:
        logger.info("Not every worker confirmed the removal of %s: %r", name, error)


class Watch(SchedulerPlugin):
    """Installed by its first listener and removed with its last."""

    name = "ballast-watch"

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._listeners: list[Listener] = []
        self._lock = asyncio.Lock()
        self._patches = Patches()
        self._installed = False
        self.owners = Owners(scheduler)
        self._extra_plugin: WorkerPlugin | None = None
        self._serials: dict[str, int] = {}
        self._departures: dict[str, Departure] = {}
        self._retiring: set[str] = set()

    @classmethod
    async def join(cls, scheduler: Scheduler, listener: Listener) -> Watch:
        watch = scheduler.plugins.get(cls.name)
        if not isinstance(watch, Watch):
            watch = scheduler.plugins[cls.name] = cls(scheduler)
        watch._listeners.append(listener)
        try:
            await watch.settle()
        except BaseException:
            watch.leave(listener)
            await watch.settle()
            raise
        return watch

    def hand_over(self, listener: Listener, successor: Listener) -> None:
        self._listeners[self._listeners.index(listener)] = successor

    def leave(self, listener: Listener) -> None:
        """Stop notifying ``listener``. Await ``settle`` afterwards."""
        self._listeners.remove(listener)

    async def settle(self) -> None:
        """Install or remove the probes, according to whether anyone listens."""
        scheduler = self._scheduler
        async with self._lock:
            extra_plugin = next(
                (listener.worker_plugin for listener in self._listeners if listener.worker_plugin), None
            )
            if self._extra_plugin and self._extra_plugin is not extra_plugin:
                await uninstall(scheduler, WorkerPlugin, self._extra_plugin.name)  # type: ignore[attr-defined]
            if self._listeners and not self._installed:
                self._installed = True
                self._wrap()
                await asyncio.gather(install(scheduler, TaskProbe()), install(scheduler, NannyProbe()))
            elif self._installed and not self._listeners:
                self._installed = False
                self._patches.undo()
                await asyncio.gather(
                    uninstall(scheduler, TaskProbe, TaskProbe.name),
                    uninstall(scheduler, NannyProbe, NannyProbe.name),
                )
                if not self._listeners:
                    scheduler.plugins.pop(self.name, None)
            before, self._extra_plugin = self._extra_plugin, extra_plugin
            if extra_plugin and extra_plugin is not before:
                await install(scheduler, extra_plugin)

    @property
    def awaiting_nannies(self) -> bool:
        return any(departure.time is not None for departure in self._departures.values())

    def _wrap(self) -> None:
        scheduler = self._scheduler
        self.owners.wrap(self._patches)
        self.own_sockets = self._name_own_connections()
        finished, remove = scheduler.stream_handlers["task-finished"], scheduler.remove_worker

        def task_finished(key: Any, worker: str, **message: Any) -> None:
            fields = (message.get("metadata") or {}).pop(METADATA_KEY, None)
            # A worker that is asked for a result it holds repeats its first message.
            if fields and fields[0] > self._serials.get(worker, 0):
                self._serials[worker] = fields[0]
                self._attempted(worker, key, fields)
            finished(key=key, worker=worker, **message)

        async def remove_worker(address: str, **options: Any) -> Any:
            # Dask's own hook comes too late: by then the worker's tasks and results are forgotten.
            if state := scheduler.workers.get(scheduler.coerce_address(address)):
                self._leaving(state, expected=options.get("expected", False))
            return await remove(address, **options)

        async def restart_workers(workers: list[str] | None = None, **options: Any) -> Any:
            self._retiring.update(scheduler.workers if workers is None else workers)
            return await restart(workers=workers, **options)

        restart = scheduler.restart_workers
        self._patches.handler(scheduler.handlers, "restart_workers", restart_workers)
        self._patches.attribute(scheduler, "restart_workers", restart_workers)
        self._patches.handler(scheduler.stream_handlers, "task-finished", task_finished)
        self._patches.handler(scheduler.handlers, "unregister", remove_worker)
        self._patches.attribute(scheduler, "remove_worker", remove_worker)

    def _name_own_connections(self) -> set[str]:
        """Let workers tell the scheduler's connections from a client's. Returns what they will call them."""
        pool: Any = self._scheduler.rpc
        handshake = {**pool.connection_args.get("handshake_overrides", {}), HANDSHAKE_KEY: SCHEDULER_PEER}
        self._patches.item(pool.connection_args, "handshake_overrides", handshake)
        older = [comm for comms in (*pool.available.values(), *pool.occupied.values()) for comm in comms]
        return {SCHEDULER_PEER, *(comm.local_address for comm in older)}

    def transition(self, key: Any, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        if finish == "forgotten":
            self.owners.forget(key)
        elif finish == "released" and start == "processing":
            self.owners.cancelled(key)

    def log_event(self, topic: str, msg: Any) -> None:
        if topic == ATTEMPT_TOPIC:
            self._attempted(msg["worker"], *msg["body"])
        elif topic == EXIT_TOPIC:
            self._exited(*msg["body"])
        elif topic == "worker-restart-memory":
            # With --contact-address the nanny gives an address that the scheduler does not know.
            workers = self._scheduler.workers
            address = msg["worker"] if msg["worker"] in workers or msg["worker"] in self._departures else None
            # The worker's connection may have closed before this event arrived.
            pids = {at: worker.pid for at, worker in workers.items()}
            pids |= {at: left.pid for at, left in self._departures.items() if left.pid}
            address = address or next((at for at, pid in pids.items() if pid == msg["pid"]), "")
            if departure := self._departure(address):
                departure.cause, departure.rss_bytes = Cause.MEMORY_KILL, msg["rss"]
        elif topic == "worker-fail-hard":
            if departure := self._departure(msg["worker"]):
                departure.cause, departure.error = Cause.CRASH, msg.get("exception_text")
        elif topic == "scheduler" and isinstance(msg, dict) and msg.get("action") == "worker-ttl-timed-out":
            for departure in filter(None, map(self._departure, msg["workers"])):
                departure.cause = Cause.FROZEN
        elif isinstance(msg, dict) and topic in self._scheduler.workers and _is_retiring(msg):
            self._retiring.add(topic)

    def _notify(self, method: str, *args: object) -> None:
        for listener in list(self._listeners):
            try:
                getattr(listener, method)(*args)
            except Exception:
                # Raising here would make Dask drop a healthy worker.
                logger.exception("%s failed in %s", type(listener).__name__, method)

    def _attempted(self, address: str, key: Any, fields: tuple[Any, ...]) -> None:
        if worker := self._scheduler.workers.get(address):
            self._notify("attempted", worker, key, Attempt(*fields))

    def _departure(self, address: str) -> Departure | None:
        if address not in self._departures and (worker := self._scheduler.workers.get(address)):
            self._departures[address] = Departure(address, str(worker.name), worker.memory_limit or 0)
        return self._departures.get(address)

    def _leaving(self, worker: WorkerState, expected: bool) -> None:
        departure = self._departure(worker.address)
        assert departure
        departure.time = time.time()
        departure.nanny, departure.threads, departure.pid = bool(worker.nanny), worker.nthreads, worker.pid
        departure.assigned = {marked_key(str(task.key)): task.key for task in worker.processing}
        departure.held_bytes = worker.nbytes + sum(task.nbytes for task in worker.needs_what)
        departure.shuffling = bool(getattr(self._scheduler.plugins.get("shuffle"), "active_shuffles", None))
        departure.actors = sorted(str(task.key) for task in worker.actors)[:5]
        largest = heapq.nlargest(5, worker.has_what, key=lambda task: task.nbytes)
        departure.largest_results = [(str(task.key), task.nbytes) for task in largest]
        lost = [task for task in worker.has_what if len(task.who_has or ()) == 1]
        departure.lost_results = len(lost)
        departure.lost_bytes = sum(task.nbytes for task in lost)
        departure.lost_seconds = sum(max(0.0, task.prefix.duration_average) for task in lost)
        retired = departure.cause == Cause.VANISHED and (expected or worker.address in self._retiring)
        if retired:
            departure.cause = Cause.RETIRED
        self._serials.pop(worker.address, None)
        self._retiring.discard(worker.address)
        self._notify("leaving", departure)
        final = retired or not worker.nanny or departure.exit_code is not None
        asyncio.get_running_loop().call_later(0 if final else VERDICT_SECONDS, self._conclude, departure)

    def _exited(self, address: str, exit_code: int, memory_kill: bool, running: Any, last_lines: Any) -> None:
        if address not in self._departures and address not in self._scheduler.workers:
            address = self._scheduler.coerce_address(address)  # as its host's name was resolved when it joined
        departure = self._departure(address)
        if departure is None or departure.cause == Cause.RETIRED:
            return
        if departure.exit_code is not None:  # its nanny has already reported the signal
            return
        departure.exit_code, departure.last_lines = exit_code, list(last_lines)
        if running is not None:
            departure.running = [Mark._make((*mark, spot and Spot(*spot))) for *mark, spot in running]
        # A worker that closes in good order removes its marks; os._exit(0) in a task does not.
        closed = exit_code == 0 and running is None
        if memory_kill:
            departure.cause = Cause.MEMORY_KILL
        elif departure.cause != Cause.FROZEN and not departure.error:
            departure.cause = (
                Cause.RETIRED if closed else Cause.TERMINATED if -exit_code in _TERMINATION_SIGNALS else Cause.CRASH
            )
        if departure.time is not None:
            self._conclude(departure)

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        # A worker with a fixed port comes back at the address of the one that left.
        if departure := self._departures.get(worker):
            self._conclude(departure)

    def _conclude(self, departure: Departure) -> None:
        if self._departures.get(departure.address) is departure:
            del self._departures[departure.address]
            self._notify("left", departure)

"""The scheduler plugin that gathers a run's rows until the recording client fetches them."""

from __future__ import annotations

import asyncio
import json
import secrets
import time
from contextlib import suppress
from typing import Any

from distributed import Scheduler, SchedulerPlugin
from distributed.scheduler import TaskState, WorkerState

from dask_ballast.monitor import messages
from dask_ballast.monitor.deaths.recovery import Recovery
from dask_ballast.monitor.lines.frames import candidates, written_frames
from dask_ballast.monitor.lines.locating import Locator, Origin
from dask_ballast.monitor.messages import Attempt, Departure, Spot
from dask_ballast.monitor.patches import Patches
from dask_ballast.monitor.recording.owners import Owner, Owners
from dask_ballast.monitor.recording.rows import RowBuilder
from dask_ballast.monitor.recording.sampler import Sampler
from dask_ballast.monitor.recording.submissions import Submissions
from dask_ballast.monitor.recording.watch import ANSWER_SECONDS, Listener, Watch, install, uninstall
from dask_ballast.monitor.versions import require_on_cluster
from dask_ballast.store.enums import Cause, EventKind
from dask_ballast.store.errors import BallastError
from dask_ballast.store.tables import SampleRow, by_table

# The writer masks an error before it cuts it shorter.
_MOST_ERRORS, _ERROR_LENGTH = 100, 20_000
_STATUS_EVENTS = {("running", "paused"): EventKind.PAUSED, ("paused", "running"): EventKind.RESUMED}


class Recorder(SchedulerPlugin, Listener):
    """Records until its handler ``finish`` is called, or the client that owns it goes away.

    ``placement`` is installed for as long as the recording lasts, in place of any plugin of its name.
    A cluster takes one recording of a client's, beside those without an owner, which are the site's.
    """

    idempotent = False

    def __init__(
        self,
        owner: str | None,
        version: str,
        interval_seconds: float,
        placement: Any = None,
        last: Recorder | None = None,
    ) -> None:
        """``last`` is the recorder that this one replaces. It stops keeping rows when this one starts."""
        self._owner, self._version, self._placement, self._last = owner, version, placement, last
        self._id = secrets.token_hex(4)
        self._sampler = Sampler(interval_seconds, self._id, merge_idle=owner is None)
        self.name = messages.RECORDER_PLUGIN if owner else f"{messages.RECORDER_PLUGIN}-{self._id}"

    def handler(self, operation: str) -> str:
        """The name under which the scheduler offers ``fetch`` or ``finish``."""
        return f"ballast_{operation}" if self._owner else f"ballast_{operation}_{self._id}"

    async def start(self, scheduler: Scheduler) -> None:
        if self.handler("fetch") in scheduler.handlers:
            raise BallastError("this cluster is being recorded already; let that record() end first")
        self._scheduler = scheduler
        self._patches = Patches()
        self._patches.handler(scheduler.handlers, self.handler("fetch"), self._fetch)
        self._patches.handler(scheduler.handlers, self.handler("finish"), self._finish)
        self._rows = RowBuilder(time.time())
        self._recovery = Recovery(scheduler)
        self._submissions = Submissions(scheduler)
        self._owners = Owners(scheduler)
        self._locator = Locator(scheduler, self._patches, takes_notes=self._owner is not None)
        self._errors = 0
        # Once the cluster is seen to have other users, only the owner's files and errors are kept.
        self._shared = any(map(self._is_other_client, scheduler.clients))
        self._own_files: set[str] = set()
        self._thresholds: dict[str, Any] = {}
        # By the address of each departing worker, its tasks' origins, input sizes and owners. Dask may forget the tasks
        # before the nanny reports.
        self._departing_tasks: dict[str, tuple[dict[str, Origin], dict[str, int], dict[str, Owner]]] = {}
        self._watch: Watch | None = None
        self._displaced: Any = None
        self._closing: asyncio.Task[None] | None = None
        self._names: dict[str, str] = {}  # of workers, by their addresses and their older sockets'
        self._reporting: set[str] = set()
        self._host_reporters: dict[str, str] = {}
        self._plans: dict[Any, tuple[str, int | None]] = {}
        self._early_reports: list[tuple[str, dict[str, Any]]] | None = []
        try:
            await require_on_cluster(scheduler, self._version)
            self._watch = await Watch.join(scheduler, self)
            self._owners, self._own_sockets = self._watch.owners, self._watch.own_sockets
            await self._start_placement()
            self._rows = RowBuilder(time.time())
            if self._last:
                self._last._stop_at(self._rows.origin)
                self._last = None
            scheduler.plugins[self.name] = self  # now, so that no worker joins unseen
            for address in scheduler.workers:
                self.add_worker(scheduler, address)
            await install(scheduler, self._sampler)
        except BaseException:
            await self._close()
            raise
        # Dask adds the plugin when this returns, and warns if it is there.
        del scheduler.plugins[self.name]

    def _stop_at(self, now: float) -> None:
        """End this run, with a ``continued`` event for each running task, whose row will be in the next run."""
        for worker in self._scheduler.workers.values():
            for task, seconds in worker.executing.items():
                if task in worker.processing:
                    facts = {"seconds": seconds + now - worker.last_seen, **self._owners.of(task.key)._asdict()}
                    self._rows.event(now, str(worker.name), EventKind.CONTINUED, str(task.key), facts=facts)
        self._rows.until = now

    def _is_other_client(self, client: str) -> bool:
        inside = client.startswith("Client-worker-") or client == "fire-and-forget"
        return self._owner is not None and client != self._owner and not inside

    def _is_own(self, key: Any, *places: str | None) -> bool:
        if own := not self._shared or self._locator.is_own(key):
            self._own_files.update(at.rpartition(":")[0] for at in places if at)
        return own

    async def _start_placement(self) -> None:
        if self._placement is not None:
            self._displaced = self._scheduler.plugins.get(self._placement.name)
            await self._placement.start(self._scheduler)
            self._scheduler.add_plugin(self._placement, name=self._placement.name)

    def _fetch(self) -> dict[str, Any]:
        placement: Any = self._scheduler.plugins.get(messages.PLACEMENT_PLUGIN)
        strategy = placement.strategy.name if placement else "dask"
        fetched: dict[str, Any] = {
            "rows": by_table(self._rows.take()),
            "origin": self._rows.origin,
            "strategy": strategy,
        }
        fetched["now"] = (self._rows.until or time.time()) - self._rows.origin
        site = self._scheduler.plugins.get(messages.PRELOAD_RECORDING_PLUGIN) if self._owner else None
        fetched["site_store"] = site and str(getattr(site, "store", ""))
        fetched["own_files"] = list(self._own_files) if self._shared else None
        fetched["thresholds"], self._thresholds = self._thresholds, {}
        return fetched | placement.report() if placement else fetched

    async def _finish(self) -> dict[str, Any]:
        scheduler = self._scheduler
        assert self._watch
        request = scheduler.broadcast(
            msg={"op": self._sampler.finish_handler}, workers=list(self._reporting), on_error="ignore"
        )
        with suppress(TimeoutError):
            async with asyncio.timeout(ANSWER_SECONDS):
                await request
                while self._reporting or self._watch.awaiting_nannies:
                    await asyncio.sleep(0.005)
        self._read_early_reports()
        self._rows.submission(time.time(), json.dumps(self._submissions.take_released()))
        for address in self._reporting:
            detail = "did not answer at the end of the run, so its last samples are missing"
            self._rows.event(time.time(), self._names[address], EventKind.MISSING_DATA, detail=detail)
        placement: Any = scheduler.plugins.get(messages.PLACEMENT_PLUGIN)
        report = placement.report() if placement else {}
        self._rows.until = self._rows.until or time.time()
        await self._close_once()
        return self._fetch() | report

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        if client == self._owner:
            self._close_once()

    def _close_once(self) -> asyncio.Task[None]:
        self._closing = self._closing or asyncio.create_task(self._close())
        return self._closing

    async def _close(self) -> None:
        scheduler = self._scheduler
        try:
            if self._placement in scheduler.plugins.values():
                scheduler.remove_plugin(messages.PLACEMENT_PLUGIN)
            if self._displaced is not None and self._displaced.name not in scheduler.plugins:
                await self._displaced.start(scheduler)
                scheduler.add_plugin(self._displaced, name=self._displaced.name)
            scheduler.plugins.pop(self.name, None)
            await uninstall(scheduler, Sampler, self._sampler.name)
            if self._watch:
                self._watch.leave(self)
                await self._watch.settle()
            scheduler._broker.truncate(messages.REPORT_TOPIC)
        finally:
            self._patches.undo()

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        state = scheduler.workers[worker]
        name = self._names[worker] = str(state.name)
        self._rows.joined(time.time(), name, state.host, state.nthreads, state.memory_limit)

    def update_graph(
        self, scheduler: Scheduler, *, client: str, tasks: list[Any], keys: set[Any], **kwargs: Any
    ) -> None:
        locator = self._locator
        self._shared |= not locator.call.is_own and self._is_other_client(client)
        if locator.call.at:
            self._own_files.add(locator.call.at.rpartition(":")[0])
        self._rows.call(time.time(), locator.call, locator.submitted(tasks))
        for key, count, alike in locator.carried(tasks):
            facts = {"bytes": count, "tasks": alike, "made_at": locator.origin(key).made_at}
            self._rows.event(time.time(), None, EventKind.CARRIED, str(key), facts=facts)
        for graph in self._submissions.rows(tasks, keys):
            self._rows.submission(time.time(), graph)

    def transition(self, key: Any, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        if self._recovery.owed:
            for name in self._recovery.settled(key, finish):
                self._rows.event(time.time(), name, EventKind.RECOVERED, detail="all that it ran and held exists again")
        if finish == "processing":
            task = self._scheduler.tasks[key]
            assert task.processing_on
            notes = task.annotations or {}
            intended = notes.get(messages.PIN_ANNOTATION) or str(task.processing_on.name)
            self._plans[key] = (intended, notes.get(messages.STEP_ANNOTATION))
        elif finish == "erred":
            self._erred(self._scheduler.tasks[key])
        elif finish in ("released", "forgotten"):
            if key in self._submissions.wanted and not self._scheduler.tasks[key].who_wants:
                self._submissions.released(key, kwargs.get("stimulus_id", ""))
            if finish == "forgotten":
                self._plans.pop(key, None)
                self._locator.forget(key)
                self._submissions.numbers.pop(key, None)

    def _erred(self, task: TaskState) -> None:
        """Record a task's own error. A ``KilledWorker`` has no text and is skipped; the death's event covers it."""
        if task.exception_blame is task and task.exception_text and self._errors < _MOST_ERRORS:
            self._errors += 1
            at = self._locator.line(candidates(reversed(written_frames(task.traceback_text or ""))))
            facts = {"at": at, "input_bytes": _input_bytes(task)} | self._locator.origin(task.key)._asdict()
            detail = task.exception_text[:_ERROR_LENGTH]
            if not self._is_own(task.key, at):
                detail = f"{detail.partition('(')[0][:100]}(of another client)"
            self._rows.event(time.time(), None, EventKind.TASK_ERROR, str(task.key), detail, facts)

    def attempted(self, worker: WorkerState, key: Any, attempt: Attempt) -> None:
        intended, step = self._plans.pop(key, None) or (None, None)
        origin = self._locator.origin(key)
        if attempt.spots:
            spots = [Spot(part, self._locator.line(at), *rest) for part, at, *rest in attempt.spots]
            mixed, origin = origin.made_guessed, self._locator.refined(origin, spots, attempt.need_bytes)
            made = [(mixed and self._locator.place_of(spot.part)) or origin.made_at for spot in spots]
            if any(spot.at for spot in spots) or set(made) != {origin.made_at}:
                for made_at, spot in zip(made, spots, strict=True):
                    self._rows.spot(key, attempt, made_at, spot)
        if self._shared:
            self._is_own(key, origin.made_at, origin.rose_at)
        self._rows.attempt(key, str(worker.name), intended, step, attempt, origin, self._owners.of(key))

    def line_of(self, key: Any, spot: Spot | None) -> str | None:
        """The line that takes a task's memory, as far as it is known."""
        locator = self._locator
        origin = locator.refined(locator.origin(key), [spot._replace(at=locator.line(spot.at))] if spot else [], None)
        return origin.rose_at or origin.made_at

    def leaving(self, departure: Departure) -> None:
        self._reporting.discard(departure.address)
        assigned, tasks = departure.assigned.items(), self._scheduler.tasks
        self._departing_tasks[departure.address] = (
            {text: self._locator.origin(key) for text, key in assigned},
            {text: _input_bytes(tasks[key]) for text, key in assigned},
            {text: self._owners.of(key) for text, key in assigned},
        )
        if departure.cause != Cause.RETIRED and not self._recovery.died(self._scheduler.workers[departure.address]):
            self._rows.event(time.time(), departure.worker, EventKind.RECOVERED, detail="nothing was lost with it")

    def left(self, departure: Departure) -> None:
        origins, input_bytes, owners = self._departing_tasks.pop(departure.address, ({}, {}, {}))
        running, line = departure.running or [], self._locator.line
        departure.last_lines = list(filter(None, map(line, departure.last_lines)))
        for mark in running:
            origin = origins.get(mark.key) or self._locator.of_forgotten(mark.key)
            spots = [mark.spot._replace(at=line(mark.spot.at))] if mark.spot else []
            rise = departure.rss_bytes - mark.rss_bytes if departure.rss_bytes and len(running) == 1 else 0
            origin = self._locator.refined(origin, spots, rise)
            # The tracer cannot sample while a task holds the GIL, so fall back on its largest block or the stack dump.
            if departure.rss_bytes and len(running) == 1 and (not mark.spot or 3 * mark.spot.rise_bytes < rise):
                allocated = line(mark.block_at) if 3 * mark.block_bytes >= rise else None
                if at := allocated or (departure.last_lines[0] if len(departure.last_lines) == 1 else None):
                    origin = origin._replace(rose_at=at, rose_guessed=True)
            origins[mark.key] = origin
            self._is_own(departure.assigned.get(mark.key), origin.made_at, origin.rose_at)
        self._rows.departure(departure, origins, input_bytes, owners)

    def log_event(self, topic: str, msg: Any) -> None:
        if topic == messages.REPORT_TOPIC:
            if msg["body"]["recording"] == self._id:
                self._on_report(msg["worker"], msg["body"])
        elif topic == messages.EVENT_TOPIC:
            self._rows.event(time.time(), **msg)
        elif topic == messages.WORKER_EVENT_TOPIC:
            if "at" in (facts := msg["body"].get("facts") or {}):
                facts["at"] = self._locator.line(facts["at"])
            self._rows.event(time.time(), self._names.get(msg["worker"]), **msg["body"])
        elif topic in self._names and isinstance(msg, dict) and msg.get("action") == "worker-status-change":
            kind = _STATUS_EVENTS.get((msg["prev-status"], msg["status"]))
            if kind:
                self._rows.event(time.time(), self._names[topic], kind)

    def _on_report(self, address: str, report: dict[str, Any]) -> None:
        if "sockets" in report:
            self._reporting.add(address)
            self._thresholds = self._thresholds | {self._names[address]: report["shares"]}
            self._names |= dict.fromkeys(report["sockets"] or (), self._names[address])
            if report["sockets"] is None:
                detail = "shares its process or uses no TCP, so its network is not measured"
                self._rows.event(time.time(), self._names[address], EventKind.MISSING_DATA, detail=detail)
        if report.get("last"):
            self._reporting.discard(address)
        if self._early_reports is None:
            self._read(address, report)
            return
        # A connection older than the recording can be named only when all have listed their sockets.
        self._early_reports.append((address, report))
        if self._reporting >= set(self._scheduler.workers) or time.time() > self._rows.origin + 2:
            self._read_early_reports()

    def _read_early_reports(self) -> None:
        reports, self._early_reports = self._early_reports or [], None
        for address, report in reports:
            self._read(address, report)

    def _read(self, address: str, report: dict[str, Any]) -> None:
        name, when = self._names[address], report["time"]
        for sample in report["samples"]:
            self._rows.sample(SampleRow._make(sample))
        for key, count in report["spilled"]:
            self._rows.spill(when, name, key, count)
        sent: dict[str, int] = {}
        for peer_address, sent_bytes, received_bytes in report["peers"]:
            peer = self._names.get(peer_address)
            if peer is None:
                # What a worker receives from another is counted by the sender.
                peer = "scheduler" if peer_address in self._own_sockets else "client"
                self._rows.transfer(when, peer, name, received_bytes)
            sent[peer] = sent.get(peer, 0) + sent_bytes
        for peer, count in sent.items():
            self._rows.transfer(when, name, peer, count)
        if "interfaces" in report and (state := self._scheduler.workers.get(address)):
            if self._host_reporters.get(state.host) not in self._scheduler.workers:
                self._host_reporters[state.host] = address
            if self._host_reporters[state.host] == address:
                self._rows.host(when, state.host, report["interfaces"])


def _input_bytes(task: TaskState) -> int:
    return sum(dependency.get_nbytes() for dependency in task.dependencies)

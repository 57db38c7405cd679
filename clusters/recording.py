"""``record()``: fetches a run's rows from the scheduler and writes them to the store as it goes on."""

from __future__ import annotations

import asyncio
import inspect
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ContextDecorator, ExitStack, contextmanager, nullcontext, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from distributed import Client, KilledWorker, Scheduler

from dask_ballast.analysis.figures import figures
from dask_ballast.analysis.overview import store_overview
from dask_ballast.analysis.runs import Run
from dask_ballast.clusters.sources import Sources, parse_user_modules
from dask_ballast.clusters.steps import StepLog
from dask_ballast.clusters.viewer import dashboard_beside
from dask_ballast.clusters.waits import WaitSpans
from dask_ballast.mapping.scheduler.plugin import Placement
from dask_ballast.mapping.strategies.registry import resolve
from dask_ballast.mapping.strategies.strategy import Strategy
from dask_ballast.monitor.lines.origins import noting
from dask_ballast.monitor.recording.recorder import Recorder
from dask_ballast.monitor.versions import DISTRIBUTION, require_same
from dask_ballast.store.enums import EventKind, RunStatus
from dask_ballast.store.errors import BallastError
from dask_ballast.store.masking import Mask
from dask_ballast.store.schema import DEFAULT_STORE, FIGURES, RunInfo
from dask_ballast.store.tables import EventRow, typed
from dask_ballast.store.writer import RunWriter
from dask_ballast.workloads.workload import step_timers

logger = logging.getLogger(__name__)

SAMPLE_SECONDS = 0.1
_FETCH_SECONDS = 0.25
_CALL_SECONDS = 40
_ERROR_LENGTH = 20_000
# How long after the workers this process may notice a signal that was sent to all.
_SIGNAL_SECONDS = 2


class StrategyError(RuntimeError):
    """The strategy raised, and the job went on as if it had not."""


class Recording:
    """Registers a ``Recorder`` on the scheduler, and fetches its rows into a ``RunWriter`` from a thread."""

    def __init__(self, client: Client, placement: Placement | None, interval: float = SAMPLE_SECONDS) -> None:
        if client.asynchronous:
            raise BallastError("this client is asynchronous; write 'async with ballast.record(client)'")
        if not 0.01 <= interval <= 60:
            raise BallastError(f"the interval is in seconds, from 0.01 to 60, and not {interval!r}")
        self._client = client
        client_version = version(DISTRIBUTION)
        try:
            scheduler_version = client.run_on_scheduler(version, DISTRIBUTION)
        except ImportError:
            scheduler_version = None
        require_same(client_version, {"the scheduler": scheduler_version})
        parse_user_modules()
        self._recorder = Recorder(client.id, client_version, interval, placement)
        client.register_plugin(self._recorder)
        self._begin(noting(getattr(client.scheduler, "address", "")))

    def _begin(self, origin_tracking: AbstractContextManager[None]) -> None:
        self._origin_tracking, self._first = origin_tracking, self._call("fetch")
        self._began = time.perf_counter()
        self._thresholds: dict[str, Any] = {}
        self.origin: float = self._first["origin"]
        self.recorded_seconds, self.has_tasks = 0.0, False
        self.task_error: str | None = None
        self.steps = StepLog(self.clock, self.origin)
        self._waits, self._wait_spans = None, WaitSpans()
        self.seconds: float | None = None
        self.strategy_error: str | None = None
        self.lost_scheduler = False

    @property
    def strategy(self) -> str:
        """The name of the strategy in force, which may be one that the cluster had before."""
        return str(self._first["strategy"])

    def clock(self) -> float:
        return float(time.perf_counter() - self._began + self._first["now"])

    @contextmanager
    def into(self, writer: RunWriter) -> Iterator[None]:
        """Write the recorder's rows to ``writer`` until the block ends."""
        self._writer, self._sources = writer, Sources(writer.mask)
        stopped = threading.Event()
        thread = threading.Thread(target=self._keep_fetching, args=(stopped,), name="ballast", daemon=True)
        try:
            recorded_twice = (
                self._first["site_store"] and Path(self._first["site_store"]).resolve() == writer.path.parent.resolve()
            )
            writer.update(RunInfo(origin=self.origin, recorded_seconds=0.0, also_in_site_run=bool(recorded_twice)))
            self._write(self._first)
            thread.start()
            began = time.perf_counter()
            try:
                with self._origin_tracking:
                    yield
            finally:
                self.seconds = time.perf_counter() - began
                stopped.set()
                thread.join()
        finally:
            writer.mask.learn_environment(os.environ)  # the job may have added to it
            if not self.lost_scheduler:
                self._fetch("finish")
            writer.update(RunInfo(recorded_seconds=self.recorded_seconds))

    def ending(self) -> tuple[RunStatus, str | None]:
        """The status and error of a run whose block did not raise."""
        return RunStatus.OK, None

    def abandon(self) -> None:
        with suppress(OSError):
            self._call("finish")

    def _keep_fetching(self, stopped: threading.Event) -> None:
        while not stopped.wait(_FETCH_SECONDS) and self._fetch("fetch"):
            pass

    def _fetch(self, operation: str) -> bool:
        """Fetch and write a batch of rows, and return whether recording can continue.

        A failure to record must not harm the job, so it is logged, and noted in the run if possible.
        """
        try:
            ended = self.steps.take_ended()
            self._write(self._call(operation))
            if ended:
                self._writer.append(self.steps.rows(ended))
        except Exception as error:
            if isinstance(error, TimeoutError) and operation == "fetch":
                # The scheduler was only busy, but it may have sent this batch after the call timed out.
                detail = f"the scheduler did not answer for {_CALL_SECONDS} s, so rows of that time may be missing"
                self._writer.append([EventRow(self.clock(), None, EventKind.MISSING_DATA, detail=detail)])
                return True
            self.lost_scheduler = isinstance(error, OSError)
            cause = "the connection to the scheduler was lost" if self.lost_scheduler else f"recording raised {error!r}"
            self._writer.stop_recording(f"{cause}, so later rows are missing")
            return False
        return True

    def _write(self, fetched: dict[str, Any]) -> None:
        rows = typed(fetched["rows"])
        self.recorded_seconds = fetched["now"]
        self.has_tasks |= bool(fetched["rows"].keys() & {"tasks", "calls"})
        for row in rows:
            self.steps.see(row)
            self.has_tasks |= isinstance(row, EventRow) and row.kind == EventKind.CONTINUED
            if isinstance(row, EventRow) and row.kind == EventKind.TASK_ERROR:
                self.task_error = self.task_error or row.detail
            if isinstance(row, EventRow) and row.kind == EventKind.STRATEGY_ERROR:
                self.strategy_error = self.strategy_error or row.detail
        self._writer.append(rows + self._sources.rows(rows, fetched["own_files"]))
        if fetched["thresholds"]:
            self._thresholds |= fetched["thresholds"]
            self._writer.update(RunInfo(thresholds=self._thresholds))
        if fetched.get("waits", self._waits) != self._waits:
            self._waits = fetched["waits"]
            spans = self._wait_spans.see(fetched["waits"], self.clock())
            self._writer.update(RunInfo(waits=fetched["waits"], wait_spans=spans))

    def _call(self, operation: str) -> dict[str, Any]:
        if self._client.scheduler is None:
            raise OSError("the client is closed")
        answer: dict[str, Any] = self._client.sync(
            getattr(self._client.scheduler, self._recorder.handler(operation)), callback_timeout=_CALL_SECONDS
        )
        return answer


class OnScheduler(Recording):
    """A recording driven by a thread in the scheduler's own process. It leaves the scheduler's placement as is."""

    def __init__(self, scheduler: Scheduler, last: OnScheduler | None) -> None:
        self._scheduler = scheduler
        # The scheduler is closing with tasks still to do.
        self.cut_off = False
        self._recorder = recorder = Recorder(
            None, version(DISTRIBUTION), SAMPLE_SECONDS, last=last._recorder if last else None
        )
        self._on_loop(lambda: scheduler.register_scheduler_plugin(recorder, recorder.name, idempotent=False))
        self._begin(nullcontext())

    def ending(self) -> tuple[RunStatus, str | None]:
        if self.cut_off:
            return RunStatus.INTERRUPTED, "the scheduler was closed with tasks still to do"
        return (RunStatus.FAILED, self.task_error) if self.task_error else (RunStatus.OK, None)

    def _call(self, operation: str) -> dict[str, Any]:
        answer: dict[str, Any] = self._on_loop(self._scheduler.handlers[self._recorder.handler(operation)])
        return answer

    def _on_loop(self, function: Callable[[], Any]) -> Any:
        async def call() -> Any:
            return await answer if inspect.isawaitable(answer := function()) else answer

        loop: Any = self._scheduler.loop
        return asyncio.run_coroutine_threadsafe(call(), loop.asyncio_loop).result(_CALL_SECONDS)


def conclude(
    writer: RunWriter,
    status: RunStatus,
    seconds: float | None,
    error: str | None = None,
    own_figures: Mapping[str, float | None] | None = None,
    cut_short: bool = False,
) -> None:
    """Store a run's final status, figures and overview, and close its writer."""
    ending = RunInfo(status=status, error=error, cut_short=cut_short)
    try:
        if status == RunStatus.INTERRUPTED:
            writer.interrupted((seconds or 0.0) - _SIGNAL_SECONDS)
        # Figures computed from incomplete rows would be mistaken for those of the whole run.
        found = dict.fromkeys(FIGURES) | {"seconds": seconds} if writer.missing else figures(Run(writer.path), seconds)
        writer.update(ending | RunInfo(figures=found | dict(own_figures or {})))
        store_overview(writer)
    except Exception as failure:
        logger.warning("Run %s could not be completed in the store: %r", writer.run_id, failure)
        writer.update(ending)
    finally:
        writer.close()


def status_of(error: BaseException) -> RunStatus:
    if isinstance(error, SystemExit) and not error.code:
        return RunStatus.OK
    return RunStatus.INTERRUPTED if isinstance(error, KeyboardInterrupt | asyncio.CancelledError) else RunStatus.FAILED


def one_line(error: BaseException) -> str:
    """The error on one line. The limit is generous, because the writer masks secrets before it truncates."""
    return f"{type(error).__name__}: {' '.join(str(error).split())}"[:_ERROR_LENGTH]


class RecordingContext(ContextDecorator):
    """The context manager that ``record`` returns, for ``with`` and ``async with``.

    ``async with`` runs the blocking code in a thread, where an asynchronous client behaves as a synchronous one.
    """

    def __init__(self, make: Callable[[], AbstractContextManager[Run]]) -> None:
        self._make, self._stack = make, ExitStack()

    def __enter__(self) -> Run:
        return self._stack.enter_context(self._make())

    def __exit__(self, *error: Any) -> None:
        self._stack.__exit__(*error)

    async def __aenter__(self) -> Run:
        entering = asyncio.ensure_future(asyncio.to_thread(self.__enter__))
        try:
            return await asyncio.shield(entering)
        except asyncio.CancelledError as error:
            await entering
            await self.__aexit__(type(error), error, None)
            raise

    async def __aexit__(self, *error: Any) -> None:
        await asyncio.to_thread(self.__exit__, *error)


def record(
    client: Client,
    strategy: str | Strategy = "dask",
    *,
    store: str | Path = DEFAULT_STORE,
    name: str | None = None,
    profile: str | None = None,
    interval: float = SAMPLE_SECONDS,
    dashboard: bool = False,
) -> RecordingContext:
    """Record all that the cluster does inside a ``with`` block, which gives the ``Run``.

    For an asynchronous client, write ``async with``.

    Parameters
    ----------
    client
        Any Dask client whose scheduler and workers have Ballast.
    strategy
        What places the tasks: a name such as ``"adaptive"``, or a ``Strategy``. The default only watches.
    store
        The folder that keeps the runs.
    name
        The experiment under which the run is listed.
    profile
        An earlier run in the store, by id or as ``"latest"``, whose measurements placement starts from.
    interval
        The time between samples, in seconds.
    dashboard
        Serve the dashboard until the block ends, and print its address.

    Examples
    --------
    >>> with ballast.record(client, "adaptive") as run:
    ...     client.submit(sum, range(10)).result()
    45
    >>> run.tasks["status"].tolist()
    ['ok']
    """
    folder = Path(store).expanduser()

    @contextmanager
    def block() -> Iterator[Run]:
        with (
            dashboard_beside(folder, dashboard),
            recorded(client, strategy, folder, name, profile, {}, interval) as run,
        ):
            yield run

    return RecordingContext(block)


@contextmanager
def recorded(
    client: Client,
    strategy: str | Strategy,
    store: Path,
    name: str | None,
    profile: str | None,
    settings: dict[str, Any],
    interval: float = SAMPLE_SECONDS,
    mask: Mask | None = None,
) -> Iterator[Run]:
    """``record`` without the dashboard, and with extra ``settings`` to store. ``ballast exec`` uses it too."""
    placement = None if strategy == "dask" else Placement(resolve(strategy), profile=profile, store=store)
    settings = settings | {"profile": profile, "interval": interval}
    if isinstance(strategy, Strategy):
        settings["parameters"] = strategy.parameters
    recording, address = Recording(client, placement, interval), str(getattr(client.scheduler, "address", ""))
    with stored(recording, store, name, settings, mask) as run:
        step_timers[address] = recording.steps.step
        try:
            yield run
        finally:
            del step_timers[address]


@contextmanager
def stored(
    recording: Recording, store: Path, name: str | None, settings: dict[str, Any], mask: Mask | None = None
) -> Iterator[Run]:
    """Write a recording to a new run in the store, and set the run's status from how the block ends."""
    try:
        writer = RunWriter(store, RunInfo(experiment=name, strategy=recording.strategy, settings=settings), mask)
    except BaseException:
        recording.abandon()
        raise
    run = Run(writer.path)
    try:
        with recording.into(writer):
            yield run
        if recording.strategy_error:
            raise StrategyError(recording.strategy_error)
    except BaseException as error:
        status = status_of(error)
        conclude(writer, status, recording.seconds, None if status == RunStatus.OK else one_line(error))
        if isinstance(error, KilledWorker):
            with suppress(BallastError):
                error.add_note(str(run.explain()))
        raise
    status, problem = recording.ending()
    conclude(writer, status, recording.seconds, problem)

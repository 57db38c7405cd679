"""Carries out an experiment's runs, one at a time."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from distributed import Client

from dask_ballast.analysis.runs import Run
from dask_ballast.experiments.clusters import LocalCluster, connect
from dask_ballast.experiments.files import Experiment, Variant
from dask_ballast.experiments.recording import Recording, StrategyError, conclude, one_line
from dask_ballast.experiments.shapes import Shape
from dask_ballast.mapping.plugin import Placement
from dask_ballast.mapping.registry import resolve
from dask_ballast.store.errors import BallastError
from dask_ballast.store.reader import list_runs
from dask_ballast.store.schema import Status
from dask_ballast.store.writer import RunWriter
from dask_ballast.workloads.supersteps import memory_limits
from dask_ballast.workloads.warm import trim
from dask_ballast.workloads.workload import Measured

_T = TypeVar("_T")
# A worker that has grown by more than this since its first run is replaced, lest the next run inherit it.
_LEFTOVER_BYTES = 16 * 2**20


class _OutOfTime(Exception):
    pass


def run_order(experiment: Experiment) -> list[tuple[Variant, int]]:
    """Repeats are interleaved, and each starts at another variant, so that drift favours none."""
    variants = experiment.variants
    return [
        (variants[(index + repeat) % len(variants)], repeat + 1)
        for repeat in range(experiment.repeats)
        for index in range(len(variants))
    ]


class Runner:
    """Holds the local cluster between runs, for as long as it is as good as new."""

    def __init__(self, experiment: Experiment, store: Path) -> None:
        try:
            store.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise BallastError(f"{store}: cannot be made ({error.strerror}); choose another store") from None
        self._store = store
        self.turn_to(experiment)
        self._cluster: LocalCluster | None = None
        self._shape: Shape | None = None

    def turn_to(self, experiment: Experiment) -> None:
        """Go on with another experiment, on the same cluster if the shape allows."""
        self._experiment = experiment
        self._profile = self._starting_profile()
        self._clean_rss: dict[str, int] | None = None

    def close(self) -> None:
        cluster, self._cluster, self._clean_rss = self._cluster, None, None
        if cluster:
            cluster.close()

    def run(self, variant: Variant, repeat: int) -> Run:
        """A run that fails is a result. Only bad input and an interrupt raise."""
        experiment, workload = self._experiment, variant.workload
        placement = None
        if workload.built_in or variant.strategy != "dask":
            strategy = resolve(variant.strategy, experiment.seed + repeat)
            placement = Placement(strategy, profile=self._profile, store=self._store)
        with self._client(variant.shape) as client:
            workload.check_workers(list(memory_limits(client)))
            recording = Recording(client, placement)
            try:
                writer = RunWriter(
                    self._store,
                    experiment=experiment.name,
                    strategy=recording.strategy if placement is None else variant.strategy,
                    variant=variant.swept,
                    repeat=repeat,
                    settings=variant.settings,
                )
            except BaseException:
                recording.abandon()
                raise
            run = Run(writer.path)
            self._measure(client, variant, placement, recording, writer)
            reusable = run.status == "ok" and workload.built_in and self._cluster and self._is_clean(client)
        if not reusable:
            self.close()
        return run

    def _measure(
        self,
        client: Client,
        variant: Variant,
        placement: Placement | None,
        loading: Recording,
        writer: RunWriter,
    ) -> None:
        workload, timeout = variant.workload, self._experiment.timeout_seconds
        timed: Recording | None = None
        status: Status = "interrupted"
        problem: str | None = None
        measured = Measured()
        try:
            # Loading is recorded only so that a run that dies there can show why.
            with loading.into(writer):
                loaded = _within(max(timeout, 60), workload.load, client)
            writer.clear()
            timed = Recording(client, placement)
            with timed.into(writer):
                answer = _within(timeout, workload.run, client, loaded, timed.steps.step)
            if timed.strategy_error:
                raise StrategyError(timed.strategy_error)
            answer = _within(max(timeout, 60), workload.collect, client, answer)
            writer.put_frame("result", workload.result(answer))
            measured = workload.measure(answer, Run(writer.path).steps)
            for name, table in measured.tables.items():
                writer.put_frame(name, table)
            problem = workload.verify(answer)
            status = "wrong" if problem else "ok"
        except _OutOfTime:
            status, problem = "timeout", f"did not end within {timeout:g} s"
        except (Exception, SystemExit) as error:
            status, problem = "failed", one_line(error)
        finally:
            conclude(writer, status, timed.seconds if timed else None, problem, measured.figures)

    @contextmanager
    def _client(self, shape: Shape | None) -> Iterator[Client]:
        """A client per run: closing it releases all that the run left on the cluster."""
        if shape is None:
            assert self._experiment.address
            client = connect(self._experiment.address)
        else:
            if shape != self._shape:
                self.close()
            self._shape = shape
            self._cluster = self._cluster or LocalCluster(shape, silence_logs=logging.CRITICAL)
            client = Client(self._cluster)
        with client:
            try:
                client.wait_for_workers(len(shape or "1"), timeout=30)
            except TimeoutError:
                raise BallastError(f"{client.scheduler.address} has no workers; start some") from None  # type: ignore[union-attr]
            yield client

    def _is_clean(self, client: Client) -> bool:
        with suppress(OSError):
            deadline = time.monotonic() + 3
            while any(client.has_what().values()):
                if time.monotonic() > deadline:
                    return False
                time.sleep(0.02)
            now = client.run(trim)
            self._clean_rss = first = self._clean_rss or now
            return now.keys() == first.keys() and all(now[key] - first[key] < _LEFTOVER_BYTES for key in now)
        return False

    def _starting_profile(self) -> str | None:
        """The latest is the experiment's last run before this command, so that all its repeats start alike."""
        profile = self._experiment.profile
        if profile != "latest":
            return profile
        runs = list_runs(self._store)
        return next((path.stem for path, meta in reversed(runs) if meta["experiment"] == self._experiment.name), None)


def _within(seconds: float, function: Callable[..., _T], *args: Any) -> _T:
    """Call in a thread that can be left behind, since a job may ignore every request to stop."""
    outcome: Future[_T] = Future()

    def call() -> None:
        try:
            outcome.set_result(function(*args))
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=call, name="ballast-workload", daemon=True)
    thread.start()
    thread.join(seconds)
    if not outcome.done():
        raise _OutOfTime
    return outcome.result()

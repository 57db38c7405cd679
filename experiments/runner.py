"""Executes single runs of an experiment: gets a cluster, loads the workload, times it and stores the result."""

from __future__ import annotations

import json
from pathlib import Path

import pandas as pd
import psutil
from distributed import Client

from dask_ballast.analysis.runs import Run
from dask_ballast.clusters.deadlines import OutOfTime, within
from dask_ballast.clusters.processes import descendants, stop
from dask_ballast.clusters.recording import Recording, StrategyError, conclude, one_line
from dask_ballast.experiments.cluster_lease import ClusterLease
from dask_ballast.experiments.definition.files import Experiment, Variant, check_faults
from dask_ballast.experiments.faults.injecting import injected
from dask_ballast.mapping.scheduler.plugin import Placement
from dask_ballast.mapping.strategies.registry import resolve
from dask_ballast.store.enums import RunStatus
from dask_ballast.store.errors import BallastError
from dask_ballast.store.reader import list_runs
from dask_ballast.store.schema import RunInfo
from dask_ballast.store.writer import RunWriter
from dask_ballast.workloads.supersteps.submitting import memory_limits
from dask_ballast.workloads.workload import Measured

# The minimum timeout of the steps outside the timed part, such as loading.
_UNTIMED_SECONDS = 60


class Runner:
    def __init__(self, experiment: Experiment, store: Path) -> None:
        try:
            store.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise BallastError(f"{store}: cannot be made ({error.strerror}); choose another store") from None
        self._store = store
        self._processes_before_job: set[psutil.Process] | None = None
        self._lease = ClusterLease(experiment.cluster)
        self.set_experiment(experiment)

    def set_experiment(self, experiment: Experiment) -> None:
        """Switch to an experiment, keeping the cluster if its cluster keys are the same."""
        if experiment.cluster != self._lease.keys:
            self._lease.discard()
            self._lease = ClusterLease(experiment.cluster)
        self._lease.reset_baseline()
        self._experiment = experiment
        self._profile = self._starting_profile()

    def close(self) -> None:
        self._lease.discard()
        self._stop_job_processes()

    def run(self, variant: Variant, repeat: int, facts: RunInfo | None = None) -> Run:
        """Execute one run, and store ``facts`` with it.

        A failed run is returned; only bad input and interrupts raise.
        """
        experiment, workload = self._experiment, variant.workload
        with self._lease.client(variant.shape) as client:
            names = list(memory_limits(client))
            workload.check_workers(names)
            check_faults(experiment.faults, names)
            placement = None
            if workload.built_in or variant.strategy != "dask":
                strategy = resolve(variant.own_strategy or variant.strategy, experiment.seed + repeat)
                placement = Placement(strategy, profile=self._profile, store=self._store)
                placement._only_for = client.id if experiment.cluster.borrowed else None
            try:
                recording = within(_UNTIMED_SECONDS, Recording, client, placement)
            except (OutOfTime, OSError):
                raise BallastError("the scheduler or a worker does not answer; restart it, then --resume") from None
            try:
                info = RunInfo(
                    experiment=experiment.name,
                    strategy=recording.strategy if placement is None else variant.strategy,
                    variant=variant.swept,
                    repeat=repeat,
                    settings=variant.settings,
                    inputs=variant.inputs,
                    read=workload.accounts(),
                    fingerprint=variant.fingerprint,
                    loading=True,
                )
                writer = RunWriter(self._store, info | (facts or {}))
            except BaseException:
                recording.abandon()
                raise
            self._processes_before_job = None if workload.built_in else descendants()
            if (status := self._measure(client, variant, placement, recording, writer)) != RunStatus.TIMEOUT:
                self._processes_before_job = None
            keep = self._lease.after_run(client, status == RunStatus.OK and not experiment.faults, workload.built_in)
        if not keep:
            self._lease.discard()
        self._stop_job_processes()
        return Run(writer.path)

    def _stop_job_processes(self) -> None:
        """Stop the subprocesses of a timed-out job, which would take CPU time from later runs or outlive them."""
        if self._processes_before_job is not None:
            stop(descendants() - self._processes_before_job)
            self._processes_before_job = None

    def _measure(
        self, client: Client, variant: Variant, placement: Placement | None, loading: Recording, writer: RunWriter
    ) -> RunStatus:
        workload, timeout = variant.workload, self._experiment.timeout_seconds
        untimed = max(timeout, _UNTIMED_SECONDS)
        timed: Recording | None = None
        status = RunStatus.INTERRUPTED
        problem: str | None = None
        measured = Measured()
        try:
            # Loading is recorded only so that a run that dies there can show why.
            with loading.into(writer):
                within(untimed, self._lease.ship, client, workload.worker_inputs())
                loaded = within(untimed, workload.load, client)
            loading_peak_bytes = _peak_bytes(Run(writer.path)) if workload.built_in and not writer.missing else 0
            writer.clear()
            timed = within(untimed, Recording, client, placement)
            with timed.into(writer), injected(client, self._experiment.faults):
                answer = within(timeout, workload.run, client, loaded, timed.steps.step)
            if timed.strategy_error:
                raise StrategyError(timed.strategy_error)
            answer = within(untimed, workload.collect, client, answer)
            writer.put_frame("result", workload.result(answer))
            if not writer.missing:
                measured = workload.measure(answer, Run(writer.path).steps)
            for name, table in measured.tables.items():
                writer.put_frame(name, table)
            if workload.built_in:
                outline = {**measured.outline, "steps": timed.steps.outlines, "loading_peak_bytes": loading_peak_bytes}
                writer.put_frame("outline", pd.DataFrame({"json": [json.dumps(outline)]}))
            problem = workload.verify(answer)
            status = RunStatus.WRONG if problem else RunStatus.OK
        except OutOfTime as error:
            status, problem = RunStatus.TIMEOUT, str(error)
        except (Exception, SystemExit) as error:
            status, problem = RunStatus.FAILED, one_line(error)
        finally:
            lost = status in (RunStatus.FAILED, RunStatus.TIMEOUT) and (timed or loading).lost_scheduler
            if lost:
                problem = "the connection to the scheduler was lost; start it again, then --resume"
            conclude(writer, status, timed.seconds if timed else None, problem, measured.figures, cut_short=lost)
        return status

    def _starting_profile(self) -> str | None:
        """Resolve "latest" once, to the experiment's last earlier run, so that all repeats use the same profile."""
        profile = self._experiment.profile
        if profile != "latest":
            return profile
        runs = list_runs(self._store)
        return next((path.stem for path, meta in reversed(runs) if meta["experiment"] == self._experiment.name), None)


def _peak_bytes(run: Run) -> int:
    """The most that a worker held, in memory or overflowed, while a task ran."""
    tasks = run.tasks
    return int(max([0, *(tasks["peak_rss_bytes"].fillna(0) + tasks["overflow_bytes"].fillna(0))]))

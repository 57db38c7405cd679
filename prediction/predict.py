"""Predicts a recorded run on other hardware, by simulating both and carrying over what the simulation missed."""

from __future__ import annotations

import pkgutil
import statistics
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from dask_ballast.analysis.runs import Run
from dask_ballast.mapping.guard.policy import limit_without_overflow
from dask_ballast.mapping.strategies.registry import resolve
from dask_ballast.prediction.models.measures import base_bytes
from dask_ballast.prediction.models.plan import plan_of
from dask_ballast.prediction.models.recorded import recorded, scales_of
from dask_ballast.prediction.models.rehearsal import Rehearsal
from dask_ballast.prediction.models.replay import Replay
from dask_ballast.prediction.results import Prediction
from dask_ballast.prediction.simulator.costs import costs_of
from dask_ballast.prediction.simulator.hardware import Hardware
from dask_ballast.prediction.simulator.memory import SimulationResult
from dask_ballast.prediction.simulator.scheduler import Simulation
from dask_ballast.store.calibration import read_calibration
from dask_ballast.store.errors import BallastError
from dask_ballast.store.schema import Shape, WorkerShape
from dask_ballast.store.units import counted, describe_shape, duration, size
from dask_ballast.workloads.forecast import Forecast, Keys
from dask_ballast.workloads.registry import WORKLOADS

DEFAULT_LINK_BYTES_PER_SECOND = 10e9 / 8
# Up to this many seeds are simulated, until they have run this many tasks in all.
_SEEDS, _SEEDED_TASKS = 9, 40_000
# The most workers that ``docs/validation.md`` covers, and the relative error that its times stay within.
_VALIDATED_WORKERS, _ERROR = 8, 0.6
# A shape with more threads per core than this, or more than this multiple of the host's memory, needs more hosts.
_THREADS_PER_CORE, _OVERCOMMIT = 8, 2


@dataclass(frozen=True)
class _Fit:
    """Corrections found by simulating the recorded run and comparing it with its measurements."""

    # How the simulation of the recorded run contradicts that run.
    contradiction: str | None = None
    # Measured over simulated: for the time that is not known, the peak memory and the traffic.
    work: float = 1.0
    memory: float = 1.0
    network: float = 1.0
    # Time that the run lost to overflow, and its simulation did not.
    overflow_seconds: float = 0.0
    # The simulated time that each of its workers spent on spilling and overflow.
    disk_seconds: float = 0.0
    # By how much its fullest worker passed every simulated one.
    missed_bytes: int = 0


class Predictor:
    def __init__(self, run: Run) -> None:
        self.run, self.info = run, run.info
        if self.info["status"] == "running" or self.info.get("loading") or not len(samples := run.samples):
            raise BallastError(f"run {run.run_id} has no finished recording of its job; predict from another")
        calibration = read_calibration(run.path.parent)
        self._calibrated, self._costs = "costs" in calibration, costs_of(calibration)
        self.idle_bytes = base_bytes(samples, run.tasks)
        self._keys: Keys = self.info["settings"].get("workload", {})
        name = (registered := WORKLOADS.get(self._keys.get("kind", ""))) and registered.forecast
        self._recorded = recorded(run, calibration) if name else None
        self._recorded_job: Forecast = (
            pkgutil.resolve_name(name)(self._recorded) if name else Replay(plan_of(run, self.idle_bytes, self._costs))
        )
        # The least limit that holds what a built-in workload took to load, which is no part of its simulation.
        outline = self._recorded.outline if self._recorded else {}
        self.loading_bytes = limit_without_overflow(outline.get("loading_peak_bytes", 0))
        self._measures = self._recorded_job.plan.measures if isinstance(self._recorded_job, Replay) else None
        # ``AtScale`` replaces these: the job to predict, its size, and further caveats.
        self._forecast, self.size, self._doubts = self._recorded_job, 0.0, dict[str, bool]()
        self._once_seconds = self._measures.once_seconds if self._measures else 0.0
        self._faulted = bool((run.events["kind"] == "fault").any())
        self.plain_strategy = "location" if name else "dask"
        self.strategy: str = self.info["strategy"]
        try:
            resolve(self.strategy)
        except BallastError:  # an object of the user's, which the store does not keep
            self.strategy = self.plain_strategy
        workers = run.workers.drop_duplicates("worker").set_index("worker").fillna({"memory_limit_bytes": 0})
        self._one_host = workers["host"].nunique() == 1
        workers = workers.loc[sorted(workers.index, key=lambda name: (len(name), name))]
        sizes = zip(workers["memory_limit_bytes"], workers["threads"], strict=True)
        actual = tuple(WorkerShape(int(limit), int(threads)) for limit, threads in sizes)
        # As the experiment gave it, with its groups, before a scan's architecture merged any.
        given = self.info["settings"].get("given_workers")
        self.shape: Shape = tuple(WorkerShape(**worker) for worker in given) if given else actual
        job, self._scales = self._recorded_job, dict[str | None, tuple[float, float]]()
        hardware = replace(self.hardware(self.shape), shape=job.reshape(self.shape, self._keys))
        self._as_recorded = (job, hardware, self.strategy, self._keys)
        if self._recorded and job.nominal:
            nominal = self._simulate(*self._as_recorded, 1)[1].nominal
            self._scales.update(scales_of(nominal, self._recorded.tasks))

    def hardware(self, shape: Shape, link: float | None = None, cores: int | None = None) -> Hardware:
        """The recorded host if the shape fits on it, else a host for each worker."""
        machine = self.info["machine"]
        fits = sum(worker.threads for worker in shape) <= _THREADS_PER_CORE * machine["cores"] and (
            sum(worker.memory_bytes for worker in shape) <= _OVERCOMMIT * machine["memory_bytes"]
        )
        if link is None and (cores or (self._one_host and (fits or shape == self.shape))):
            return Hardware(shape, None, cores or machine["cores"])
        return Hardware(shape, link or DEFAULT_LINK_BYTES_PER_SECOND, cores)

    def predict(
        self, hardware: Hardware, strategy: str, changed: Mapping[str, Any] | None = None, seeds: int = _SEEDS
    ) -> Prediction:
        changed = {key: str(value) for key, value in (changed or {}).items()}
        keys, guards = self._forecast.changed(self._keys, changed), resolve(strategy).guards
        fit, given = self._fit, hardware.shape
        hardware = replace(hardware, shape=self._forecast.reshape(given, keys))
        outcomes, last = self._simulate(self._forecast, hardware, strategy, keys, seeds)
        # Real tasks vary more than replayed ones, so harm under a third of the seeds is expected.
        typical = sorted(outcomes, key=_badness)[2 * len(outcomes) // 3]
        caveats = self._caveats(hardware, typical) + self._forecast.caveats(hardware.shape, keys)
        error = _ERROR * (2 if caveats else 1)
        percents = (50, 95) if last.latencies and not typical.failure else ()
        simulated = _median(outcomes, "seconds")
        known = self._known_seconds(self._forecast, hardware, strategy, keys, outcomes)
        # The correction says nothing of more time on the disk than the recorded run had.
        known = min(simulated, known + max(0.0, _median(outcomes, "disk_seconds") / len(given) - fit.disk_seconds))
        seconds = known + fit.work * (simulated - known)
        room, recorded_room = (sum(w.memory_bytes for w in s) / sum(w.threads for w in s) for s in (given, self.shape))
        if guards and 0 < room <= recorded_room:
            seconds += fit.overflow_seconds
        # How far a user's tasks hold their peaks together depends on the threads, and on the room that they have.
        alike = given[0].threads == self.shape[0].threads and not 0 < room < recorded_room
        peak = _median(outcomes, "peak_memory_bytes") * (fit.memory if alike or self._recorded else 1)
        times = [seconds * outcome.seconds / (simulated or 1) for outcome in outcomes]
        return Prediction(
            run_id=self.run.run_id,
            workers=describe_shape(given),
            strategy=strategy,
            hardware=_described(hardware),
            changed=changed | ({"size": f"{self.size:.10g}"} if self.size else {}),
            seconds=seconds,
            seconds_low=min(*times, seconds / (1 + error)),
            seconds_high=max(*times, seconds * (1 + error)),
            peak_memory_bytes=int(min(peak, sum(worker.memory_bytes or np.inf for worker in given))),
            network_bytes=int(fit.network * _median(outcomes, "network_bytes")),
            spilled_bytes=typical.spilled_bytes,
            overflow_bytes=typical.overflow_bytes,
            worker_deaths=typical.deaths.total(),
            failure=typical.failure,
            worker_peak_bytes={name: typical.worker_peaks[name] for name in hardware.names},
            worker_limit_bytes={n: w.memory_bytes for n, w in zip(hardware.names, hardware.shape, strict=True)},
            dying_workers=sorted(typical.deaths, key=lambda name: (len(name), name)),
            caveats=caveats,
            latency_seconds={f"p{percent}": float(np.percentile(last.latencies, percent)) for percent in percents},
            one_time_seconds=self._once_seconds,
            reproduced=not fit.contradiction,
            outgrowing=self.outgrowing(given),
        )

    def is_sure(self, hardware: Hardware, strategy: str, changed: Mapping[str, Any], disk_share: float) -> bool:
        """Whether each seed finishes with every task in memory, and so little disk time, even if all peaks coincide."""
        keys = self._forecast.changed(self._keys, changed)
        hardware = replace(hardware, shape=self._forecast.reshape(hardware.shape, keys))
        outcomes, last = self._simulate(self._forecast, hardware, strategy, keys, 3, worst=True)
        safe = {name: node.safe_bytes - self._fit.missed_bytes for name, node in last.simulation.nodes.items()}
        passed = any(peak >= safe[name] for each in outcomes for name, peak in each.worker_peaks.items())
        slow = _median(outcomes, "disk_seconds") / len(safe) > disk_share * _median(outcomes, "seconds")
        return not (passed or slow or _harm(outcomes) or _median(outcomes, "overflow_bytes"))

    def outgrowing(self, shape: Shape) -> str | None:
        """Which kind of task will be the first not to fit, where it is known how they grow."""
        return None

    def _known_seconds(
        self, job: Forecast, hardware: Hardware, strategy: str, keys: Keys, outcomes: list[SimulationResult]
    ) -> float:
        """The time that needs no correction: the client's measured pauses, and what a link of a given speed adds."""
        seconds, link = _median(outcomes, "seconds"), hardware.link_bytes_per_second
        known = _median(outcomes, "client_seconds") if self._measures else 0.0
        if link and _median(outcomes, "network_bytes") / link >= 0.1 * seconds:
            unhindered, _ = self._simulate(job, replace(hardware, link_bytes_per_second=np.inf), strategy, keys, 1)
            known += max(0.0, seconds - unhindered[0].seconds)
        return min(seconds, known)

    def _simulate(
        self, job: Forecast, hardware: Hardware, strategy: str, keys: Keys, seeds: int, worst: bool = False
    ) -> tuple[list[SimulationResult], Rehearsal]:
        """Each seed's outcome, and the last one's cluster."""
        outcomes: list[SimulationResult] = []
        held = self._measures.held_share if self._measures and not worst else 1.0
        for seed in range(seeds):
            simulation = Simulation(hardware, resolve(strategy, seed), self._costs, self.idle_bytes, seed, held)
            cluster = Rehearsal(simulation, self._scales)
            outcomes.append(simulation.run(job.script(cluster, keys)))
            if sum(outcome.tasks for outcome in outcomes) >= _SEEDED_TASKS:
                break
        return outcomes, cluster

    @cached_property
    def _fit(self) -> _Fit:
        measured, as_recorded = self.info.get("figures", {}), self._as_recorded
        if self._faulted or self.strategy != self.info["strategy"] or self.info["status"] not in ("ok", "failed"):
            return _Fit()
        outcomes, _ = self._simulate(*as_recorded, _SEEDS)
        # Deaths make a run and its simulation too erratic to compare further.
        if measured.get("worker_deaths"):
            return _Fit(None if _harm(outcomes) else "workers died in it, and none does here")
        if self.info["status"] != "ok":
            return _Fit()
        if harm := _harm(outcomes):
            return _Fit(f"it finished with no death, and here {harm}")
        seconds, simulated = measured["seconds"] - self._once_seconds, _median(outcomes, "seconds")
        # What overflow was measured to cost explains a miss first.
        overflow = float(self.run.tasks.groupby("worker")["overflow_seconds"].sum().max())
        overflow = max(0.0, min(seconds - simulated, overflow))
        unknown_seconds = simulated - self._known_seconds(*as_recorded, outcomes)
        work = 1 + (seconds - simulated - overflow) / (unknown_seconds or np.inf)
        # A ratio of byte counts under 100 kB is noise.
        memory, network = (
            measured[name] / found if (found := _median(outcomes, name)) and (measured.get(name) or 0) > 1e5 else 1.0
            for name in ("peak_memory_bytes", "network_bytes")
        )
        contradiction = None if 0.5 <= work <= 2 else f"it took {duration(seconds)}, and here {duration(simulated)}"
        work, memory, network = (min(2.0, max(0.5, ratio)) for ratio in (work, memory, network))
        disk = _median(outcomes, "disk_seconds") / len(self.shape)
        missed = (measured.get("peak_worker_bytes") or 0) - max(max(each.worker_peaks.values()) for each in outcomes)
        return _Fit(contradiction, work, memory, network, overflow, disk, max(0, missed))

    def _caveats(self, hardware: Hardware, outcome: SimulationResult) -> list[str]:
        recorded = self.info["strategy"]
        reasons = {
            f"more than {_VALIDATED_WORKERS} workers": len(hardware.shape) > _VALIDATED_WORKERS,
            "hardware other than the recorded host": hardware.link_bytes_per_second is not None
            or hardware.cores != self.info["machine"]["cores"],
            "default costs, since 'ballast calibrate' has not been run on this store": not self._calibrated,
            f"a run under {recorded}, which cannot be simulated": self.strategy != recorded,
            "a run with planned faults, which are not simulated": self._faulted,
            "deaths, whose number and cost vary greatly from run to run": bool(outcome.deaths),
            f"the simulator cannot reproduce the recorded run: {self._fit.contradiction}": self._fit.contradiction,
        } | self._doubts
        return [reason for reason, holds in reasons.items() if holds]


def _badness(outcome: SimulationResult) -> tuple[bool, int, int]:
    return bool(outcome.failure), outcome.deaths.total(), outcome.spilled_bytes


def _harm(outcomes: list[SimulationResult]) -> str | None:
    """The worst failure or deaths among the seeds, in words."""
    worst = max(outcomes, key=_badness)
    return worst.failure or (f"{counted(worst.deaths.total(), 'worker')} would die" if worst.deaths else None)


def _median(outcomes: list[SimulationResult], name: str) -> float:
    return float(statistics.median(getattr(outcome, name) for outcome in outcomes))


def _described(hardware: Hardware) -> str:
    if hardware.link_bytes_per_second is None:
        return f"one host of {counted(hardware.cores or 0, 'core')}"
    hosts = f"hosts of {counted(hardware.cores, 'core')}" if hardware.cores else "a host each"
    return f"{hosts} at {size(8 * hardware.link_bytes_per_second).removesuffix('B')}bit/s"
